# Runs over SSH on a host or a login node. Lines that start with "spotrun" are for the scheduler.
set -e
folder={{folder}} job={{job}} uses_slurm={{uses_slurm}}
{{slurm_functions}}

# A line for each agent that runs or is queued: its id, its state, and on Slurm where and why.
agents() {
  if [ -n "$uses_slurm" ]; then
    jobs=$(list_jobs "$job" 'spotrun agent %i %T %P %r') || exit 1
    echo "$jobs" | grep '^spotrun agent ' || :
    return
  fi
  for batch in "$folder"/batch-*; do
    # A number alone could be another process's, after a reboot.
    if [ -s "$batch/pid" ] && [ "/proc/$(cat "$batch/pid")/cwd" -ef "$batch" ]; then
      echo "spotrun agent ${batch##*/} RUNNING"
    fi
  done
}

tidy() {
  # An agent that was killed together with its script has left its TMPDIR, and a reboot leaves
  # its containers.
  for removal in "$folder"/batch-*/*/{{removal}}; do
    [ ! -e "$removal" ] || sh "$removal" >/dev/null 2>&1 || :
  done
  for link in "$folder"/batch-*/*/{{tmpdir_link}}; do
    tmpdir=$(readlink "$link") || continue
    case ${tmpdir##*/} in spotrun-*) rm -rf "$tmpdir" || : ;; esac
  done
  rm -rf "$folder"/batch-* "$folder/credentials.json" "$folder/complaint" "$@"
  rmdir "$folder/shelf" "$folder" 2>/dev/null || :
}

# Standard input has the credentials. Prints the agents, and why one could not start.
renew() {
  alive=$(agents)
  complaint=$(cat "$folder/complaint" 2>/dev/null || :)
  rm -f "$folder/complaint"
  if [ -n "$alive" ]; then
    (umask 077 && cat >"$folder/renewed")
    mv "$folder/renewed" "$folder/credentials.json"
  else
    cat >/dev/null
    [ -n "$complaint" ] || complaint=$(cat "$folder"/batch-*/errors 2>/dev/null | tail -n 3)
    tidy
  fi
  printf '\n%s\nspotrun complaint %s\n' "$alive" "$(echo "$complaint" | tr '\n' ' ')"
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
    # The name comes last, so that no flag of the user's replaces what the jobs are found by.
    ask sbatch "$@" --job-name="$job" run.sh "$PWD"
  else
    setsid sh run.sh "$PWD" </dev/null >/dev/null 2>errors &
    echo $! >pid || { kill $!; exit 1; }
  fi
}

cancel_queued() {
  ask scancel --user="$(id -un)" --name="$job" --state=PENDING
}

# The arguments are further paths to remove.
finish() {
  [ -z "$uses_slurm" ] || ask scancel --user="$(id -un)" --name="$job"
  for pause in 0 0.2 0.3 0.5 1 1 2 2 3 5 5; do
    sleep "$pause"
    alive=$(agents)
    if [ -z "$alive" ]; then
      cd "$folder" 2>/dev/null || return 0
      tidy "$@"
      return
    fi
  done
  echo "an agent is still there after 20 s, so $folder stays until \`spotrun cancel\`" >&2
  exit 1
}

{{action}}
