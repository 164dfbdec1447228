"""How long `cost --since` takes over 500 sweeps, in the sandbox and with `--local`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import spotrun
from spotrun.aws.cloud import chosen_cloud
from spotrun.ledger import keys
from spotrun.planning.stored import open_ledger

SWEEPS, RUNS = 500, 5
SPEC = f"""
name: real
command: echo loss=${{n}}
parameters: {{n: {list(range(24))}}}
metric: {{name: loss}}
trial: {{gpus: 0.25}}
fleet: {{max_instances: 2}}
"""
RECORDS = (keys.MANIFEST, keys.CONTROL, keys.QUEUE, keys.JOURNALS, keys.TALLY)


def seconds() -> float:
    began = time.perf_counter()
    argv = [sys.executable, "-m", "spotrun", "cost", "--since", "30d", "--json"]
    found = json.loads(subprocess.check_output(argv))
    assert len(found["sweeps"]) == SWEEPS and not found["warnings"]
    return time.perf_counter() - began


def measure(place: str, spec: Path) -> None:
    """Run one sweep, and copy the records that it left under other ids."""
    real = spotrun.submit(spec).id
    ledger = open_ledger(chosen_cloud(), real)
    bucket, store = ledger.bucket, ledger.store
    records = {e.key: store.read(e.key) for e in store.entries("") if e.key.startswith(RECORDS)}
    copies = [f"copy-{number:04}" for number in range(1, SWEEPS)]
    for sweep in copies:
        for key, body in records.items():
            renamed = (body or b"").replace(f'"id":"{real}"'.encode(), f'"id":"{sweep}"'.encode())
            bucket.write(keys.sweep_prefix(sweep) + key, renamed)
        bucket.write(keys.index_entry(sweep, time.time()), b"")
    times = [seconds() for _ in range(RUNS)]
    print(f"{place}: median {statistics.median(times):.1f} s, slowest {max(times):.1f} s")
    bucket.delete([keys.sweep_prefix(sweep) + keys.TALLY for sweep in [real, *copies]])
    print(f"{place}, with no sweep's {keys.TALLY}: {seconds():.1f} s, and then {seconds():.1f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPOTRUN_HOME"] = str(Path(folder, "home"))
        (spec := Path(folder, "code", "sweep.yaml")).parent.mkdir()
        spec.write_text(SPEC)
        with spotrun.use_sandbox():
            measure("sandbox", spec)
        os.environ["SPOTRUN_LOCAL"] = "1"
        measure("local", spec)


if __name__ == "__main__":
    main()
