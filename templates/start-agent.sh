# Runs over SSH, with the archive on standard input. It is safe to run again.
set -e
mkdir -p "$HOME/.spotrun/{{code}}"
cd "$HOME/.spotrun"
if [ -e started ]; then
  cat >/dev/null
else
  tar -xmf -
  tar -xzpf code.tar.gz -C "{{code}}" &
  tar -xzf agent.tar.gz
  wait $!
  mkdir started
  nohup sh -c 'python3 -I -S agent; if [ -e {{ready}} ]; then : >exited; else : >failed; fi' \
    </dev/null >>"{{log}}" 2>&1 &
fi
# Until the agent has reached the bucket, this connection is the only way to tell of a failure.
until [ -e "{{ready}}" ] || [ -e failed ]; do sleep 0.1; done
[ -e "{{ready}}" ] || { tail -n 5 "{{log}}"; exit 1; }
