"""The files of an attempt that go into a checkpoint, by their names in it.

The state is what a script resumes from. Outputs, logs and metrics are saved along with it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spotrun.agent.workspace import Workspace, files_in, last_change_in, links_in, signature
from spotrun.agent.written_files import WrittenFiles
from spotrun.ledger.files import inside
from spotrun.ledger.records import OutputRule

Signature = tuple[int, int]

_METRICS = "metrics.jsonl"


class CheckpointFiles:
    def __init__(self, space: Workspace, rules: list[OutputRule]) -> None:
        self._space = space
        self._rules = rules
        self._paths = space.checkpoint_paths
        self.metrics_file = space.metrics

    def place_of(self, name: str) -> Path:
        space = self._space
        places = {"checkpoint": space.checkpoint, "output": space.output, "work": space.work}
        place, _, rest = name.partition("/")
        return inside(places[place], rest) if rest else space.metrics

    def is_state(self, name: str) -> bool:
        place, _, rest = name.partition("/")
        return place == "checkpoint" or (place == "work" and self._paths.hold_state(rest))

    def is_log(self, name: str) -> bool:
        """Scripts keep these open, and any part of one is better than none."""
        place, _, rest = name.partition("/")
        return name == _METRICS or (place == "work" and self._paths.hold_log(rest))

    def all(self) -> dict[str, Path]:
        space = self._space
        outputs = _under("output", files_in(space.output))
        outputs |= _under("work", WrittenFiles(space, self._rules).kept)
        metrics = {_METRICS: space.metrics} if space.metrics.is_file() else {}
        return self._state() | outputs | metrics

    def state_signatures(self) -> dict[str, Signature]:
        return {name: signature(file) for name, file in self._state().items()}

    def links(self) -> dict[str, str]:
        places = {"checkpoint": links_in(self._space.checkpoint)}
        places["work"] = self._space.links_in_checkpoint_paths()
        return {
            f"{place}/{name}": f"{place}/{target}"
            for place, links in places.items()
            for name, target in links.items()
        }

    def is_state_among(self, being_written: set[Path]) -> bool:
        folder = self._space.checkpoint.resolve()
        if any(folder in file.parents for file in being_written):
            return True
        return any(Path(os.path.realpath(each)) in being_written for each in self._state_in_work())

    def state_changed_at(self) -> float:
        times = [last_change_in(self._space.checkpoint)]
        for each in self._state_in_work():
            with suppress(OSError):
                times.append(each.stat().st_mtime)
        return max(times)

    def _state(self) -> dict[str, Path]:
        files, links = files_in(self._space.checkpoint), links_in(self._space.checkpoint)
        found = _under("checkpoint", {name: files[name] for name in files if name not in links})
        found |= _under("work", self._space.files_in_checkpoint_paths())
        return {name: file for name, file in found.items() if self.is_state(name)}

    def _state_in_work(self) -> Iterator[Path]:
        """Folders too, whose times show a deletion or a rename."""
        links = self._space.links_in_checkpoint_paths()  # One may lead to a log that stays open.
        for name, place in self._space.all_in_checkpoint_paths().items():
            if self._paths.hold_state(name) and name not in links:
                yield place


def _under(place: str, files: dict[str, Path]) -> dict[str, Path]:
    return {f"{place}/{name}": file for name, file in files.items()}
