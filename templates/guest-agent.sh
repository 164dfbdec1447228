#!/bin/sh
# Runs one agent on a machine of the user's own, from the folder that was shipped there. However
# the agent ends, nothing of it is left but results that could not reach S3.
batch=$1
cd "$batch" && [ -e agent.tar.gz ] || exit 1
run=${SLURM_ARRAY_TASK_ID:-0}.${SLURM_RESTART_COUNT:-0}
name={{name}}.$run
mkdir -p "$run/{{code}}"
cp -p assignment.json secrets.json "$run"
tar -xzpf code.tar.gz -C "$run/{{code}}"
tar -xzf agent.tar.gz -C "$run"
(
  cd "$run" || exit
  [ -n "$SLURM_JOB_ID" ] || export CUDA_DEVICE_ORDER=PCI_BUS_ID # as nvidia-smi numbers them
  exec env {{variables}} SPOTRUN_AGENT="$name" SPOTRUN_IMAGE_ROOT="$PWD" {{python}} -I -S agent
) </dev/null >>"$run/{{log}}" 2>&1 &
agent=$!
trap 'is_out_of_time=1; kill -USR1 $agent' USR1
trap 'may_be_requeued=1; kill -TERM $agent' TERM
while kill -0 $agent; do wait $agent; done 2>/dev/null

for environ in $(grep -lzx "SPOTRUN_AGENT=$name" /proc/[0-9]*/environ 2>/dev/null); do
  process=${environ#/proc/}
  kill -KILL "${process%/environ}" 2>/dev/null
done
[ -e "$run/{{ready}}" ] || { tail -n 3 "$run/{{log}}" >../complaint; is_out_of_time=; }
[ ! -e "$run/{{removal}}" ] || sh "$run/{{removal}}" >/dev/null 2>&1
tmpdir=$(readlink "$run/{{tmpdir_link}}")
case ${tmpdir##*/} in spotrun-*) rm -rf "$tmpdir" ;; esac
rm -rf "$run"

{{slurm_functions}}
if [ -n "$SLURM_ARRAY_TASK_ID" ]; then
  this_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  if [ -n "$is_out_of_time" ]; then
    trap - TERM
    for pause in 0 2 10; do # the controller may be busy
      sleep "$pause"
      scontrol requeue "$this_job" && exit 0
    done
  fi
  # Only the last job removes what they share, and only if squeue shows that it is the last.
  [ -z "$may_be_requeued" ] && [ "$(list_jobs {{job}} %i)" = "$this_job" ] || exit 0
fi
cd "$batch/.." || exit 0
rm -rf batch-* credentials.json
rmdir shelf "$PWD" 2>/dev/null
exit 0
