"""The variables that say which sweep, trial and commit a process belongs to."""

from collections.abc import Sequence
from dataclasses import replace

from spotrun.ledger.records import Code, Job, Manifest


def with_sweep_variables(job: Job, manifest: Manifest, later: Sequence[Code] = ()) -> Job:
    """Adds the variables that `setup` and every trial get. The spec's `env` overrides them."""
    code = [manifest.code, *later][: job.code_version][-1]
    variables = {"SPOTRUN_SWEEP": manifest.id}
    if code.git_commit:
        for name in ("SPOTRUN_GIT_COMMIT", "WANDB_GIT_COMMIT", "GIT_COMMIT"):
            variables[name] = code.git_commit
        variables["SPOTRUN_GIT_DIRTY"] = "1" if code.git_dirty else "0"
    return replace(job, env=variables | job.env)


def with_wandb_ids(env: dict[str, str]) -> dict[str, str]:
    """Adds what W&B's agent sets for each run, unless the user has set it."""
    sweep, trial = env.get("SPOTRUN_SWEEP"), env.get("SPOTRUN_TRIAL")
    if not sweep or not trial:
        return env
    return {"WANDB_SWEEP_ID": sweep, "WANDB_RUN_ID": f"{sweep}-{trial}"} | env
