# Runs over SSH on a host or a login node. The last line that it prints is for the scheduler.
set -e
folder={{folder}} job={{job}} uses_slurm={{uses_slurm}}

agents() {
  if [ -n "$uses_slurm" ]; then
    jobs=$(squeue -h -r -u "$(id -un)" -n "$job" -o '%i %r') || exit
    held=$(echo "$jobs" | grep -E 'JobHeldAdmin|launch.failed' || :)
    [ -z "$held" ] || echo "Slurm holds a job: $held" >"$folder/complaint"
    echo "$jobs" | grep -c . || :
    return
  fi
  for file in "$folder"/batch-*/pid; do
    # A number alone could be another process's, after a reboot.
    [ ! -e "$file" ] || [ ! "/proc/$(cat "$file")/cwd" -ef "${file%/pid}" ] || echo
  done | wc -l
}

tidy() {
  rm -rf "$folder"/batch-* "$folder/credentials.json" "$folder/complaint" "$@"
  rmdir "$folder/shelf" "$folder" 2>/dev/null || :
}

# Standard input has the credentials. Prints the number of agents, and why one could not start.
renew() {
  alive=$(agents) || exit 255 # as ssh does, so that it is tried again
  complaint=$(cat "$folder/complaint" 2>/dev/null || :)
  rm -f "$folder/complaint"
  if [ "$alive" -gt 0 ]; then
    (umask 077 && cat >"$folder/renewed") && mv "$folder/renewed" "$folder/credentials.json"
  else
    cat >/dev/null
    tidy
  fi
  printf '\n%s %s\n' "$alive" "$(echo "$complaint" | tr '\n' ' ')"
}

# Standard input has the archive. The arguments after the batch's name are sbatch's.
start() {
  mkdir -p "$folder"
  chmod 700 "$folder"
  cd "$folder"
  tar -xmf -
  cd "$1"
  shift
  if [ -n "$uses_slurm" ]; then
    sbatch --job-name="$job" "$@" run.sh "$PWD"
  else
    setsid sh -c 'echo $$ >pid; exec sh run.sh "$PWD"' </dev/null >/dev/null 2>&1 &
    until [ -s pid ] || [ ! -e run.sh ]; do sleep 0.1; done
  fi
}

# The arguments are further paths to remove.
finish() {
  [ -z "$uses_slurm" ] || scancel -u "$(id -un)" -n "$job"
  for _ in $(seq 50); do
    alive=$(agents)
    [ "$alive" -gt 0 ] || { cd "$folder" 2>/dev/null && tidy "$@"; exit 0; }
    sleep 0.2
  done
}

{{action}}
