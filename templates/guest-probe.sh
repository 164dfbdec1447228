# Runs over SSH on a host or a login node, and changes nothing there.
{{slurm_functions}}

describe_gpus() {
  nvidia_smi=${SPOTRUN_NVIDIA_SMI:-nvidia-smi}
  timeout 20 "$nvidia_smi" -L 2>/dev/null | sed 's/^/spotrun gpu /'
  timeout 20 "$nvidia_smi" --query-gpu=uuid,memory.total,mig.mode.current \
    --format=csv,noheader,nounits 2>/dev/null | sed 's/^/spotrun gpu-details /'
}

# The arguments are the command that asks Docker.
describe_gpus_and_docker() {
  describe_gpus
  echo "spotrun docker $(timeout 30 "$@" 2>&1 | tr '\n' ' ')"
}

# The arguments are sbatch's.
describe_cluster() {
  verdict=$(ask sbatch --test-only "$@" --wrap=true) || exit 1
  echo "$verdict" | sed -n 's/.* in partition \([^ ]*\).*/spotrun partition \1/p'
  # Some clusters keep these two from their users.
  sinfo --all --noheader --format='spotrun time-limit %R %l' 2>/dev/null
  timeout 10 sacctmgr -n -P show qos format=flags 2>/dev/null | sed 's/^/spotrun qos-flags /'
  echo "spotrun qos $SBATCH_QOS"
}

echo
for python in {{pythons}}; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "spotrun python $(command -v "$python")"
    break
  fi
done
for program in {{programs}}; do
  command -v "$program" >/dev/null || { echo "spotrun missing $program"; is_incomplete=1; }
done
echo "spotrun system $(uname)"
echo "spotrun cpus $(getconf _NPROCESSORS_ONLN)"
awk '/^MemTotal/ { print "spotrun memory", $2 }' /proc/meminfo
[ -n "$is_incomplete" ] || {{action}}
