"""The sweeps that the chaos test runs, and the results that they must have."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

from disks import MOUNT_SMALL_DISK, can_mount
from helpers import project

STEPS = 40
REPORTS = STEPS // 8 + 1
SMALL_FILES = 60
DISK_FILLER = 2
REGIONS = ["us-east-1", "us-west-2"]

# It overwrites its checkpoint in place, slowly. Only odd trials save on SIGTERM.
# It closes each file, because Python ignores a full disk when it closes one by itself.
TRAIN = f"""
    import json, os, signal, sys, time
    from pathlib import Path

    n, quirks = int(sys.argv[1]), sys.argv[2:]
    saved, output = os.environ["SPOTRUN_CHECKPOINT"], os.environ["SPOTRUN_OUTPUT"]
    path, asked = saved + "/state", []
    if n % 2:
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    step, value = json.load(open(path)) if os.path.exists(path) else (0, n)
    shards = [f"{{saved}}/shard-{{i}}" for i in range({SMALL_FILES})] * ("files" in quirks)
    for shard in shards:
        if step:
            assert open(shard).read() == os.path.basename(shard)
        else:
            Path(shard).write_text(os.path.basename(shard))
    while step < {STEPS} and not asked:
        time.sleep(0.25)
        step, value = step + 1, (value * 31 + step * n) % 1000003
        if "disk" in quirks and (n, step) == ({DISK_FILLER}, 12):
            with open(output + "/junk", "wb") as junk:
                while True:
                    junk.write(bytes(2**20))
        if asked or step % 8 == 0:
            print(f"value={{value}}")
            with open(path, "w") as file:
                file.write(f"[{{step}},")
                file.flush()
                time.sleep(0.25)
                file.write(f"{{value}}]")
    for i in range(len(shards)):
        Path(output, f"{{i}}.txt").write_text(str(value + i))
    print(f"value={{value}}")
"""


def undisturbed_values(n):
    values = [n]
    for step in range(STEPS):
        values.append((values[-1] * 31 + step * n) % 1000003)
    return values


@dataclass(frozen=True)
class Setting:
    """What a seed's sweep uses."""

    is_tight: bool = False  # its budget runs out
    is_dark: bool = False  # and it loses its scheduler and all of S3
    method: str = "grid"
    stops_early: bool = False
    market: str = "spot"  # `auto` comes with a deadline
    place: str = "local"  # of the scheduler; `host` also adds a machine of the user's own
    has_two_regions: bool = False
    has_many_files: bool = False
    fills_disk: bool = False
    pauses: bool = False

    @classmethod
    def of(cls, seed):
        choose = random.Random(f"setting {seed}").choice
        is_tight, is_dark = seed % 3 == 0, seed % 6 == 0
        place = "local" if is_tight else choose(["local", "remote", "remote", "host"])
        setting = cls(
            is_tight,
            is_dark,
            method="grid" if is_dark else choose(["grid", "grid", "bayes"]),
            stops_early=choose([False, False, not is_tight]),
            market=choose(["spot", "spot", "on-demand", "spot" if is_tight else "auto"]),
            place=place,
            has_two_regions=choose([False, not is_dark]),
            has_many_files=choose([False, False, True]),
            fills_disk=choose([False, False, not is_tight]) and place != "host" and can_mount(),
        )
        # Near a deadline it would leave out trials, and the checks expect every one to run.
        return replace(setting, pauses=seed % 3 == 2 and setting.market != "auto")

    @property
    def trials(self):
        return list(range(1, 25 if self.is_tight else 13))

    def write(self, folder):
        quirks = ["files"] * self.has_many_files + ["disk"] * self.fills_disk
        fleet = {"max_instances": 2, "instance_types": "g4dn.xlarge", "market": self.market}
        fleet["regions"] = REGIONS if self.has_two_regions else REGIONS[:1]
        spec = {
            "command": " ".join(["python -S train.py ${n}", *quirks]),
            "method": self.method,
            "parameters": {"n": self.trials},
            "metric": {"name": "value"},
            "trial": {
                "gpus": 0.5,
                "duration": "10s",
                "grace": "2s",
                "checkpoint_every": "1s",
                "uploads": "0.1MB",
            },
            "fleet": fleet,
        }
        if self.pauses:
            spec["early_terminate"] = {"type": "pause", "max_iter": REPORTS, "min_iter": 1}
        elif self.stops_early:
            spec["early_terminate"] = {"type": "hyperband", "min_iter": 2, "eta": 2}
        if self.market == "auto":
            spec["deadline"] = "150s"
        if self.place == "host":
            fleet["hosts"] = [{"host": "box", "gpus": [0], "cpus": 2}]
        if self.fills_disk:
            spec["setup"] = MOUNT_SMALL_DISK
        return project(folder, json.dumps(spec), train=TRAIN)


def check_trial(setting, trial, warnings):
    """Checks a trial's JSON, and its files in the folder `pulled`."""
    n = trial["params"]["n"]
    *earlier, last = [attempt["end"] for attempt in trial["attempts"]]
    cut_short = {"interrupted", "lost", *["paused"] * setting.pauses}
    assert set(earlier) <= cut_short, (n, earlier, last)
    values = undisturbed_values(n)
    if setting.pauses and trial["state"] == "stopped":
        assert last == "paused" and trial["metrics"]["value"] in values, (n, last)
    elif last == "stopped" and setting.stops_early:
        assert trial["metrics"]["value"] in values
    elif setting.fills_disk and n == DISK_FILLER:
        assert last == "failed"
        assert any(trial["id"] in each and "filled the disk" in each for each in warnings)
    else:
        assert (last, trial["metrics"]["value"]) == ("succeeded", values[-1]), (n, last)
        pulled = {f.name: f.read_text() for f in Path("pulled", trial["id"]).glob("output/*")}
        files = range(SMALL_FILES if setting.has_many_files else 0)
        assert pulled == {f"{i}.txt": str(values[-1] + i) for i in files}, (trial, pulled)
