"""Reads a report's sweeps, and later only what has changed in them."""

import copy
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.command import Command
from spotrun.errors import InputError
from spotrun.ledger.removal import read_removal
from spotrun.ledger.sweep import Ledger
from spotrun.planning.stored import open_ledger
from spotrun.report.combined import Board, Entrant
from spotrun.report.web.subject import Curve, Details, Entry, Subject
from spotrun.spec.distributions import Axis
from spotrun.spec.document import Document
from spotrun.spec.load import validate
from spotrun.spec.machine import MachineOptions
from spotrun.sweeps.compare import compare_sweep, last_month
from spotrun.sweeps.leaderboard import board_of, open_ledgers
from spotrun.sweeps.stored_curves import read_curves, read_details, with_latest
from spotrun.sweeps.watching import SweepReader

_MOST_BEST = 200
_MOST_RUNNING = 200
_MOST_FAILED = 50
_PARALLEL_READS = 8
_RESCORE_S = 60


class ReportReader:
    @as_cloud_errors()
    def __init__(
        self,
        sweeps: str | Iterable[str] | None,
        gpu_hours: float | None,
        machine: MachineOptions,
        *,
        with_logs: bool,
    ) -> None:
        cloud = self._cloud = chosen_cloud()
        if sweeps is None or isinstance(sweeps, str):
            ledgers = [open_ledger(cloud, sweeps)]
        else:
            ledgers = list(open_ledgers(cloud, list(sweeps)).values())
        self._readers = {each.manifest.id: SweepReader(cloud, each) for each in ledgers}
        self._removals = {each.manifest.id: read_removal(each.store) for each in ledgers}
        measure = cache(partial(last_month, cloud, may_write=False))
        self._compare = partial(compare_sweep, gpu_hours=gpu_hours, measure=measure, **machine)
        self._with_logs = with_logs
        self._rescored: dict[str, Entrant] = {}
        self._rescore_at = 0.0
        # By trial, with its state and its number of attempts when they were read.
        self._curves: dict[str, tuple[tuple[str, int], dict[str, Curve]]] = {}

    @property
    def pause_s(self) -> float:
        return min(each.pause_s for each in self._readers.values())

    @as_cloud_errors()
    def read(self) -> Subject:
        """Return everything but the trials' details."""
        board = self._read_board()
        ledgers = [each.ledger for each in self._readers.values()]
        comparison = self._compare(board.lead, self._ledger(board.lead.id).settings.spec)
        subject = Subject(
            board,
            comparison,
            axes=_axes(ledgers),
            commands=_commands(ledgers) if self._with_logs else {},
            removals=[each.describe(sweep) for sweep, each in self._removals.items() if each],
        )
        stored = [each for each in subject.entries if self._has_files(each) and each.trial.metrics]
        running = [each for each in stored[_MOST_BEST:] if each.trial.state == "running"]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            wanted = [*stored[:_MOST_BEST], *running[:_MOST_RUNNING]]
            curves = zip(wanted, pool.map(self._curves_of, wanted), strict=True)
            subject.curves.update((entry.key, each) for entry, each in curves)
        return subject

    @as_cloud_errors()
    def with_details(self, subject: Subject) -> Subject:
        """Add those of the best trials, and of the first that failed."""
        stored = [each for each in subject.entries if self._has_files(each)]
        failed = [each for each in stored[_MOST_BEST:] if each.trial.state == "failed"]
        wanted = [*stored[:_MOST_BEST], *failed[:_MOST_FAILED]]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            found = zip(wanted, pool.map(self.details_of, wanted), strict=True)
            return replace(subject, details={entry.key: each for entry, each in found})

    @as_cloud_errors()
    def details_of(self, entry: Entry) -> Details:
        if not self._has_files(entry):
            return Details([], None)
        return read_details(self._ledger(entry.sweep.id), entry.trial.id, with_log=self._with_logs)

    def _read_board(self) -> Board:
        """A sweep with another metric is scored from its files, which is too costly to do often."""
        if time.monotonic() > self._rescore_at:
            self._rescore_at = time.monotonic() + _RESCORE_S
            for name in [n for n, each in self._rescored.items() if each.own.state == "running"]:
                del self._rescored[name]
                self._readers[name] = SweepReader(
                    self._cloud, Ledger(self._ledger(name).bucket, name)
                )
        followed = {name: r for name, r in self._readers.items() if name not in self._rescored}
        sweeps = [each.read() for each in followed.values()]
        board = board_of({name: r.ledger for name, r in followed.items()}, sweeps, [])
        entrants = self._rescored | {each.own.id: each for each in board.entrants}
        self._rescored = {name: e for name, e in entrants.items() if e.scored is not e.own}
        return Board(board.lead, [entrants[name] for name in self._readers])

    def _curves_of(self, entry: Entry) -> dict[str, Curve]:
        trial, ledger = entry.trial, self._ledger(entry.sweep.id)
        stage = trial.state, len(trial.attempts)
        read_at, curves = self._curves.get(entry.key, (None, {}))
        if read_at != stage:
            curves = read_curves(ledger, trial.id)
        if trial.state == "running":
            curves = with_latest(curves, trial, ledger.settings.job.metric_name)
        self._curves[entry.key] = stage, curves
        return curves

    def _has_files(self, entry: Entry) -> bool:
        removal = self._removals[entry.sweep.id]
        return bool(entry.trial.attempts) and (not removal or entry.trial.id in removal.kept)

    def _ledger(self, sweep: str) -> Ledger:
        return self._readers[sweep].ledger


def _axes(ledgers: list[Ledger]) -> dict[str, list[Axis]]:
    found: dict[str, list[Axis]] = {}
    for ledger in ledgers:
        # A spec may be damaged, or have keys of a later release. The values then show the scale.
        with suppress(InputError):
            spec = validate(Document(ledger.manifest.id, copy.deepcopy(ledger.settings.spec)))
            for _, name, axis in spec.all_axes():
                found.setdefault(name, []).append(axis)
    return found


def _commands(ledgers: list[Ledger]) -> dict[tuple[str, int], Command]:
    return {
        (ledger.manifest.id, job.code_version): job.command
        for ledger in ledgers
        for job in [ledger.manifest.job, *(each.job for each in ledger.revisions)]
    }
