"""What a plan points out, apart from prices and the deadline."""

import os
from collections.abc import Iterator

from spotrun import command
from spotrun.agent.packing import MOST_PER_GPU
from spotrun.agent.runtimes.docker.image_name import ecr_repository
from spotrun.aws import catalog
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.offers import allows
from spotrun.backends.ssh.target import targets_of
from spotrun.planning import inputs
from spotrun.planning.checkpoint_notes import checkpoint_notes, withheld_files
from spotrun.planning.prepared import PreparedSweep
from spotrun.report import wording
from spotrun.report.wording import first_few
from spotrun.search.notes import search_notes
from spotrun.ship.data import LocalData
from spotrun.ship.lfs import lfs_pointers
from spotrun.ship.selection import IGNORE_FILE
from spotrun.spec.lint import lint_warnings
from spotrun.spec.model import Fleet, Spec


def plan_notes(cloud: Cloud | None, prepared: PreparedSweep) -> Iterator[str]:
    spec, selection = prepared.source.spec, prepared.selection
    if cloud:
        yield from _where_it_runs(cloud, prepared)
        yield from _driver_warnings(spec.fleet)
        yield from _container_notes(spec, prepared.trial_count, cloud.region)
    if selection.left_out:
        yield (
            f"Left out, as virtual environments or .env files: {first_few(selection.left_out)}. "
            f"A `!name` line in {IGNORE_FILE} ships one."
        )
    if selection.pulled:
        yield (
            f"Left out, as results that `spotrun pull` wrote: {first_few(selection.pulled)}. "
            "If trials need such a file, copy it elsewhere, or name its folder under `data`."
        )
    if withheld := withheld_files(spec, selection):
        yield (
            "Trials start without these files, which lie in a `checkpoint` path and might be "
            f"resumed from: {first_few(withheld)}. If trials need one, move it elsewhere."
        )
    yield from checkpoint_notes(spec, selection)
    if outside := selection.links_to_outside():
        yield f"These links lead out of the shipped folder, and stay links: {first_few(outside)}."
    yield from _lfs_warnings(prepared)
    names = list(dict.fromkeys(name for trial in prepared.trials for name in trial.params))
    if unused := command.unused(spec.trial_command, names):
        listed = first_few(unused)
        yield f"Not in the command, so only in $SPOTRUN_PARAMS and `wandb.config`: {listed}."
    script = spec.program or ""
    is_local = script.endswith(".py") and not script.startswith(("/", "$"))
    if is_local and os.path.normpath(script) not in selection.sizes:
        fix = "Write `/` for each backslash." if "\\" in script else "Check `workdir`."
        yield f"`program` is {script}, which is not among the shipped files. {fix}"
    if isinstance(spec.trial_command, list):
        program = next((word for word in spec.trial_command if word != "/usr/bin/env"), "")
        if " " in program and "=" not in program:
            yield f"`{program}` is run as one program's name. Give each word an item of the list."
    yield from inputs.notes(prepared.source, prepared.data if cloud else [])
    if spec.trial.packs_itself:
        yield (
            "`trial.gpus: auto` starts with one trial on each GPU, and adds more, up to "
            f"{MOST_PER_GPU}, while the measured memory and throughput allow. Nothing is measured "
            "yet, so the estimate is for one. The summary will say what was chosen and saved."
        )
    yield from search_notes(spec, prepared.trials)
    if cloud and (seconds := spec.trial.keep_failed):
        kept = f"An instance stays for {wording.duration(seconds)} after a failure, and is billed."
        yield f"{kept} `spotrun ssh` logs in."
    yield from lint_warnings(spec, prepared.source.document)


def _where_it_runs(cloud: Cloud, prepared: PreparedSweep) -> Iterator[str]:
    spec = prepared.source.spec
    if own := [target.name for target in targets_of(spec.fleet, spec.trial)]:
        note = f"Your own machines are filled first: {first_few(own)}."
        if spec.fleet.max_instances:
            rest = "would miss the deadline" if spec.deadline else "they have no room for"
            note += f" Instances take what {rest}; the estimate is for renting it all."
        yield note
    if prepared.is_remote:
        offer = catalog.scheduler_offer([*spec.fleet.regions, cloud.region][0])
        yield (
            f"The scheduler runs on a {offer.type.name}, at ${offer.on_demand_usd_h:.4f} an hour "
            "plus its disk and address, out of the budget."
        )
    elif spec.is_open_ended:
        yield "New trials are chosen only while a scheduler runs: this command, or --remote."
    if not spec.fleet.regions and not cloud.configured_region and not prepared.rentals:
        yield f"No region is set, so {cloud.region} is used. `fleet.regions` chooses others."


def _driver_warnings(fleet: Fleet) -> Iterator[str]:
    kinds = [kind for kind in catalog.instance_types().values() if allows(fleet, kind)]
    models = sorted({kind.gpu for kind in kinds if catalog.may_lack_a_driver(kind)})
    if models and fleet.max_instances and not fleet.image.startswith("ami-"):
        yield (
            f"The image is not known to support the {' or the '.join(models)}. Try one trial "
            "with --first 1, and if it fails, give `fleet.image` the id of an image that does."
        )


def _container_notes(spec: Spec, trials: int, default_region: str) -> Iterator[str]:
    if not spec.container or not spec.fleet.max_instances:
        return
    if min(spec.fleet.max_instances, trials) > 1:
        yield (
            "One instance starts first, and any others once it has pulled the `container`. The "
            "estimate leaves out the time that this and the pulls take."
        )
    repository = ecr_repository(spec.container)
    if repository and set(spec.fleet.regions or [default_region]) != {repository.region}:
        yield (
            f"The `container` is in {repository.region}. AWS charges for each pull from another "
            "region, and the budget does not count that."
        )


def _lfs_warnings(prepared: PreparedSweep) -> Iterator[str]:
    pointers = lfs_pointers(prepared.selection.root, prepared.selection.sizes)
    for each in prepared.data:
        if isinstance(each, LocalData):
            pointers += [f"{each.name}/{path}" for path in lfs_pointers(each.root, each.sizes)]
    if pointers:
        yield (
            f"These are Git LFS pointers, and not the files themselves: {first_few(pointers)}. "
            "Run `git lfs pull` if trials need them."
        )
