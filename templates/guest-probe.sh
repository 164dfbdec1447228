# Runs over SSH on a host or a login node, and changes nothing there.
echo
for python in {{pythons}}; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "spotrun python $(command -v "$python")"
    break
  fi
done
echo "spotrun system $(uname)"
echo "spotrun cpus $(getconf _NPROCESSORS_ONLN)"
awk '/^MemTotal/ { print "spotrun memory", $2 }' /proc/meminfo
nvidia-smi --query-gpu=memory.total,name --format=csv,noheader,nounits 2>/dev/null |
  sed -n 's/^[^,]*,/spotrun gpu &/p'
{{last_check}}
