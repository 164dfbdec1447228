"""A spec with its trials and files, after the checks that need no AWS account."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spotrun.aws import catalog
from spotrun.aws.cloud import chosen_cloud
from spotrun.backends.ec2.offers import allows
from spotrun.cost.gpus import FILLS_A_GPU_S, likely_speeds
from spotrun.cost.offers import Quota
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Job, Learned, Needs, TrialDefinition
from spotrun.planning import inputs
from spotrun.planning.learning import find_learned
from spotrun.planning.parents import Parents, find_parents
from spotrun.policy.budget import MARGIN_USD
from spotrun.policy.pools import slots
from spotrun.policy.progress import first_guess
from spotrun.policy.snapshot import Limits, Progress
from spotrun.report import wording
from spotrun.search.trials import first_trials, most_trials
from spotrun.ship.selection import IGNORE_FILE, Selection, select_files
from spotrun.spec import units
from spotrun.spec.files import DEFAULTS, output_rules
from spotrun.spec.load import SpecFile, load_spec
from spotrun.spec.metric import Metric
from spotrun.spec.model import Spec


@dataclass(frozen=True)
class PreparedSweep:
    source: SpecFile
    trials: list[TrialDefinition]  # The trials to run now.
    selection: Selection
    data: inputs.Data = ()
    # These come from the sweeps that `from` and `learn_from` name.
    parents: Parents | None = None
    learned: list[Learned] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # These are set when a sweep is resumed.
    rentals: Sequence[Rental] = ()
    measured_progress: Progress | None = None
    stored_deadline_at: float | None = None
    stored_data_bytes: int = 0
    stored_parent_bytes: int = 0  # of an average parent
    s3_usd: float = MARGIN_USD  # The S3 costs that no instance's share of the budget covers.
    # These are set once the account has been checked.
    quotas: dict[Quota, int] = field(default_factory=dict)
    bucket_region: str | None = None
    is_remote: bool = False
    # An open-ended sweep with a `run_cap` chooses this many more trials as it runs.
    still_to_choose: int = 0

    @classmethod
    def load(
        cls, spec_path: str | os.PathLike[str], overrides: Iterable[str], *, offline: bool = False
    ) -> "PreparedSweep":
        prepared = cls.without_code(load_spec(Path(spec_path), overrides), offline=offline)
        selection, data = files_to_ship(prepared.source, Path(spec_path))
        return replace(prepared, selection=selection, data=data)

    @classmethod
    def without_code(cls, source: SpecFile, *, offline: bool = False) -> "PreparedSweep":
        """Choose the first trials. With `offline`, no earlier sweep on AWS can be read."""
        spec, parents = source.spec, None
        learned: list[Learned] = []
        notes: list[str] = []
        cloud = chosen_cloud() if spec.parents or spec.learn_from else None
        can_read = not (offline and cloud)
        if spec.parents and not can_read:
            raise source.document.error(
                ("from",),
                f"the trials come from {spec.parents.sweep}, which cannot be read offline. Use "
                "`spotrun plan` without --offline.",
            )
        if spec.parents:
            source, parents = find_parents(cloud, source, spec.parents)
            notes += parents.notes
        if spec.learn_from and not can_read:
            notes.append("Offline, `learn_from` is not read, so the first trials will be others.")
        elif spec.learn_from and spec.metric:
            learned, learning_notes = find_learned(cloud, source, spec.metric)
            notes += learning_notes
        trials = first_trials(source, learned)
        no_files = Selection(source.workdir, {}, [], None, False)
        prepared = cls(source, trials, no_files, parents=parents, learned=learned, notes=notes)
        return prepared.with_trials_chosen(len(trials))

    def with_trials_chosen(self, chosen: int) -> "PreparedSweep":
        """Return a copy that counts the trials still to choose, once `chosen` have been chosen."""
        spec = self.source.spec
        most = most_trials(spec) if spec.is_open_ended and spec.run_cap else None
        return replace(self, still_to_choose=max(0, (most or 0) - chosen))

    def cut_to(self, first: int | None) -> "PreparedSweep":
        """Return a copy that runs at most `first` trials, as `--first` asks."""
        if first is None:
            return self
        trials = self.trials[:first]
        most = first if self.runs_to_budget else self.trial_count
        return replace(self, trials=trials, still_to_choose=min(first, most) - len(trials))

    @property
    def trial_count(self) -> int:
        return len(self.trials) + self.still_to_choose

    @property
    def runs_to_budget(self) -> bool:
        """Whether the search has no limit on its trials, so that it goes on until stopped."""
        return self.source.spec.is_open_ended and not self.source.spec.run_cap

    def deadline_at(self, now: float) -> float | None:
        deadline = self.source.spec.deadline
        if self.stored_deadline_at or not deadline:
            return self.stored_deadline_at
        at = units.moment(deadline, now)
        if at <= now:
            raise self.source.document.error(("deadline",), f"{deadline} has passed. Move it.")
        return at

    @property
    def progress(self) -> Progress:
        return self.measured_progress or first_guess(self.job)

    @property
    def job(self) -> Job:
        return job_of(self.source.spec)

    @property
    def limits(self) -> Limits:
        """The policy's limits, except the deadline, which may count from a later moment."""
        spec, fleet = self.source.spec, self.source.spec.fleet
        return Limits(
            budget_usd=spec.budget,
            grace_s=spec.trial.grace,
            max_instances=fleet.max_instances,
            duration_s=spec.trial.duration,
            any_pool_will_do=bool(fleet.max_price or fleet.instance_types or fleet.gpu),
            quotas=self.quotas,
            falls_back=fleet.market == "auto",
            speeds=self._speeds(),
            speeds_are_stated=bool(spec.trial.speed),
            uploads_gb=spec.trial.uploads,
            bucket_region=self.bucket_region,
            data_gb=(self.stored_data_bytes or inputs.total_bytes(self.data)) / 2**30,
            parent_gb=self._parent_bytes() / 2**30,
        )

    def _parent_bytes(self) -> int:
        """A trial that continues downloads the files twice: to read, and as its own."""
        sizes = [each.size for each in self.parents.copies] if self.parents else []
        wanted = self.source.spec.parents
        copies = 2 if wanted and wanted.continues else 1
        return copies * max(sizes, default=self.stored_parent_bytes)

    def _speeds(self) -> dict[str, float]:
        needs, fleet = self.source.spec.trial, self.source.spec.fleet
        if needs.speed or needs.gpus < 1 or (needs.duration or 0) < FILLS_A_GPU_S:
            return {model.upper(): speed for model, speed in needs.speed.items()}
        kinds = catalog.instance_types().values()
        return likely_speeds({k.gpu for k in kinds if slots(k, needs) and allows(fleet, k)})


def files_to_ship(source: SpecFile, spec_path: Path) -> tuple[Selection, inputs.Data]:
    """Return the code, and the data sets that are on this machine."""
    data = inputs.local_data(source, spec_path.parent)
    selection = inputs.without_data(select_files(source.workdir), source, data)
    total, limit = selection.total_bytes, source.spec.max_code_size * 2**30
    if total > limit:
        largest = "".join(f"\n  {wording.size(n):>9}  {path}" for path, n in selection.largest(5))
        raise source.document.error(
            ("max_code_size",),
            f"{source.workdir} holds {wording.size(total)} to ship, and the limit is "
            f"{wording.size(limit)}. Raise `max_code_size`, or list paths in {IGNORE_FILE}. "
            f"The largest:{largest}",
        )
    return selection, data


def job_of(spec: Spec) -> Job:
    halving = spec.early_terminate
    outputs = spec.outputs if "outputs" in spec.model_fields_set else [DEFAULTS]
    job = Job(
        command=spec.trial_command,
        setup=spec.setup,
        env=spec.env,
        outputs=outputs,
        output_rules=output_rules(outputs),
        timeout_s=spec.trial.timeout,
        retries=spec.trial.retries,
        grace_s=spec.trial.grace,
        checkpoint_every_s=spec.trial.checkpoint_every,
        stall_s=spec.trial.stall,
        keep_failed_s=spec.trial.keep_failed,
        data={name: dataset.at for name, dataset in spec.data.items()},
        repeat=list(spec.repeat),
        is_open_ended=spec.is_open_ended,
        checkpoint_paths=spec.checkpoint.path if spec.checkpoint else [],
        resume_args=spec.checkpoint.resume_args if spec.checkpoint else None,
        container=spec.container,
        notify=spec.notify,
        continues_parent=bool(spec.parents and spec.parents.continues),
    )
    if spec.trial.packs_itself:
        stated = Needs(spec.trial.cpus, spec.trial.memory, spec.trial.gpu_memory)
        job = replace(job, auto_packing=stated)
    if spec.metric:
        job = with_metric(job, spec.metric)
    if not halving:
        return job
    job = replace(job, max_iter=halving.max_iter, pauses=halving.type == "pause")
    return replace(job, brackets=halving.brackets, eta=halving.eta, strict=halving.strict)


def with_metric(job: Job, metric: Metric) -> Job:
    return replace(
        job,
        metric_name=metric.name,
        metric_goal=metric.goal,
        metric_pattern=metric.pattern,
        metric_target=metric.target,
        metric_summary=metric.summary,
        metric_source=metric.source,
    )
