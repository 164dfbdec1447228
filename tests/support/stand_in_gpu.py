"""A made-up GPU: a driver that nvidia-smi's queries reach, and a trial that runs on it.

A trial holds memory by writing `procs/PID`. Its steps slow down once the GPU is saturated.
"""

from helpers import write
from owned import add_program

DRIVER = """
    #!/bin/sh
    cd {folder}
    [ "$1" = -L ] || [ ! -e hung ] || exec sleep 600
    count=0 used=0
    for file in procs/*; do
      if [ -d "/proc/${{file#procs/}}" ]; then
        read mib < "$file"; count=$((count + 1)) used=$((used + mib))
        case "$1" in --query-compute-apps*) echo "GPU-0a, ${{file#procs/}}, $mib";; esac
      fi
    done
    busy=$((count * {percent} > 100 ? 100 : count * {percent}))
    case "$1" in
      -L) echo "GPU 0: Tesla T4 (UUID: GPU-0a)";;
      --query-gpu=index,uuid,util*) echo "0, GPU-0a, $busy, $used, 15360, 35.5";;
      --query-gpu*) echo "GPU-0a, 15360, [N/A]";;
    esac
"""
# Arguments: its MiB, its steps, and 1 if it runs out of memory unless it is alone.
TRAIN = """
    import os, sys, time
    folder, (mib, steps, is_large) = "{folder}/procs", map(int, sys.argv[1:])
    with open(f"{{folder}}/../{{os.getpid()}}", "w") as file:
        print(mib, file=file)
    os.rename(file.name, f"{{folder}}/{{os.getpid()}}")
    print("JAX preallocates:", os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
    for step in range(1, steps + 1):
        sharers = sum(os.path.exists(f"/proc/{{pid}}") for pid in os.listdir(folder))
        if is_large and sharers > 1:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB")
        time.sleep(0.1 * max(1, sharers * {percent} / 100))
        print(f"Epoch {{step}}/{{steps}} loss={{1 / step}}", flush=True)
"""


def stand_in_gpu(folder, code, percent):
    """Puts the driver in `folder`/bin and train.py in `code`. A trial keeps it `percent` busy."""
    (folder / "procs").mkdir(parents=True, exist_ok=True)
    add_program(folder, "nvidia-smi", DRIVER.format(folder=folder, percent=percent))
    write(code, {"train.py": TRAIN.format(folder=folder, percent=percent)})
