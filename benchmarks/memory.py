"""Peak memory of the agent and the commands, for a trial that prints 1 GB and writes 2 GB.

Needs Linux, 10 GB of disk, and about 12 GB of memory for the sandbox's own copies.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from spotrun.agent import procfs
from spotrun.sandbox import control

LIMIT_MB = 200
SPEC = """
command: |
  yes 'step 1234 of 99999, loss=0.1234, and the rest of a long line' | head -c 1G
  head -c 2G /dev/urandom > $SPOTRUN_OUTPUT/model.bin
metric: {name: loss}
"""


def agent_peak_mb() -> float:
    """Of the agent that this benchmark's sandbox runs, if there is one now."""
    markers = [f"SPOTRUN_SANDBOX_INSTANCE={each['id']}" for each in control.meter()]
    for process in procfs.family(lambda each: any(map(each.has_marker, markers))):
        with suppress(OSError, IndexError):
            if Path(f"/proc/{process.pid}/cmdline").read_bytes().endswith(b"-S\0agent\0"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                return int(status.split("VmHWM:")[1].split()[0]) / 1024
    return 0


def measure(peaks: dict[str, float], name: str, *arguments: object) -> None:
    argv = [sys.executable, "-m", "spotrun", *map(str, arguments)]
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peaks["agent"] = max(peaks["agent"], agent_peak_mb())
        time.sleep(0.2)
    assert ended[1] == 0, f"{name} failed"
    peaks[name] = ended[2].ru_maxrss / 1024


def main() -> None:
    peaks = {"agent": 0.0}
    with tempfile.TemporaryDirectory() as home:
        for name in control.conflicting_variables():
            del os.environ[name]
        os.environ["SPOTRUN_HOME"] = home
        os.environ.update(control.start(stay=True))
        spec, pulled = Path(home, "code/sweep.yaml"), Path(home, "pulled")
        spec.parent.mkdir()
        spec.write_text(SPEC)
        try:
            measure(peaks, "submit", "submit", spec)
            measure(peaks, "logs", "logs")
            measure(peaks, "pull", "pull", "--to", pulled)
            assert (pulled / "0001/log.txt").stat().st_size == 2**30
            assert (pulled / "0001/output/model.bin").stat().st_size == 2**31
        finally:
            control.stop()
    for name, peak in peaks.items():
        print(
            f"{name}: {peak:.0f} MB; target {LIMIT_MB} MB {'MISSED' if peak > LIMIT_MB else 'met'}"
        )
    sys.exit(not 0 < min(peaks.values()) <= max(peaks.values()) <= LIMIT_MB)


if __name__ == "__main__":
    main()
