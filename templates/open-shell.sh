# Usage: bash -c SCRIPT bash SETTINGS FALLBACK [COMMAND]
settings=$HOME/.spotrun/$1
[ -e "$settings" ] || settings=$HOME/.spotrun/$2
[ -e "$settings" ] || settings=/dev/null
if [ $# -lt 3 ] && [ -t 0 ]; then
  exec bash --rcfile <(echo '[ ! -e ~/.bashrc ] || . ~/.bashrc'; cat "$settings")
fi
. "$settings"
[ $# -lt 3 ] || exec bash -c "$3"
exec bash
