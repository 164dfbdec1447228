"""What a plan points out about checkpoints."""

import os
from collections.abc import Iterator
from contextlib import suppress

from spotrun.agent import resume_args
from spotrun.agent.checkpoint_paths import CheckpointPaths
from spotrun.report import wording
from spotrun.ship.selection import Selection
from spotrun.spec.model import Spec

_LONG_TRIAL_S = 1800
_VARIABLE = "SPOTRUN_CHECKPOINT"
_SOURCE_FILES = (".py", ".sh", ".yaml", ".yml", ".toml", ".R", ".jl")


def checkpoint_notes(spec: Spec, selection: Selection) -> Iterator[str]:
    checkpoint, line = spec.checkpoint, spec.trial_command
    if not checkpoint:
        duration_s = spec.trial.duration or 0
        is_on_spot = spec.fleet.max_instances and spec.fleet.market != "on-demand"
        pauses = spec.early_terminate and spec.early_terminate.type == "pause"
        if pauses and not _may_use_variable(spec, selection):
            yield (
                "`type: pause` needs a checkpoint, and the script seems to save none, so trials "
                "would be stopped instead. If it saves its state, say where, as in "
                "`checkpoint: out/`."
            )
        elif is_on_spot and duration_s >= _LONG_TRIAL_S and not _may_use_variable(spec, selection):
            yield (
                f"A trial takes {wording.duration(duration_s)} and seems to have no checkpoint, so "
                "a reclaim would start it over. If the script saves its state, say where, as in "
                "`checkpoint: out/`."
            )
        return
    if not checkpoint.path and not _may_use_variable(spec, selection):
        yield (
            f"`checkpoint` has no `path`, and nothing seems to use ${_VARIABLE}, so no trial would "
            "resume. Say where the script saves, as in `path: out/`."
        )
    if checkpoint.resume_args and not resume_args.has_placeholder(line):
        last = resume_args.last_of_several(line)
        if last:
            yield (
                f"`resume_args` go after `{last}`. If they are for an earlier command, write "
                f"`{resume_args.PLACEHOLDER}` there."
            )


def withheld_files(spec: Spec, selection: Selection) -> list[str]:
    paths = CheckpointPaths(spec.checkpoint.path if spec.checkpoint else [])
    return sorted(paths.withheld(selection.sizes))


def _may_use_variable(spec: Spec, selection: Selection) -> bool:
    if _VARIABLE in f"{spec.trial_command} {spec.checkpoint}":
        return True
    if not os.path.isdir(selection.root):  # A resumed sweep's code is in an archive.
        return True
    for name in selection.sizes:
        with suppress(OSError):
            file = selection.root / name
            if name.endswith(_SOURCE_FILES) and _VARIABLE.encode() in file.read_bytes():
                return True
    return False
