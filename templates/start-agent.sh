# Runs over SSH, with the archive on standard input. It is safe to run again.
set -e
mkdir -p "$HOME/.spotrun/{{code_folder}}"
cd "$HOME/.spotrun"
if [ -e started ]; then
  cat >/dev/null
  exit 0
fi
tar -xmf -
tar -xzf agent.tar.gz
tar -xzpf code.tar.gz -C "{{code_folder}}" &
unpacking=$!
python3 -I -S agent --check
wait $unpacking
mkdir started
nohup sh -c 'python3 -I -S agent; : >exited' </dev/null >>"{{log_file}}" 2>&1 &
