"""Every key in the bucket. All but the first four are relative to a sweep's prefix."""

import re

INDEX = "index/"
REGIONS = "regions/"
DATA = "sweeps/_data/"  # instances may read under sweeps/, and no sweep has this id
DATA_LOCK = "sweeps/_data.json"

MANIFEST = "sweep.json"
CODE = "code.tar.gz"
CONTROL = "control.json"
RESULTS = "results.json"
PIECES = "data.json"
LEARNED = "learned.json"
REMOVAL = "removed.json"
TALLY = "spent.json"
TRIALS = "trials/"
INSTANCES = "instances/"
NOTIFIED = "notified/"
PARENTS = "parents/"
LATER_CODE = "code/"
METRICS_FILE = "metrics.jsonl"  # in an attempt's folder
QUEUE = "queue/"
CORRECTIONS = "corrections/"
REVISIONS = "revisions/"
CLAIMS = "claims/"
JOURNALS = "journals/"
SCHEDULER = "scheduler."  # starts the name of a scheduler's journal; an agent's is its rental


def index_entry(sweep: str, created_at: float) -> str:
    return f"{INDEX}{round(created_at * 1000):014}-{sweep}"


def indexed_sweep(key: str) -> str:
    return key.partition("-")[2]


def sweep_prefix(sweep: str) -> str:
    return f"sweeps/{sweep}/"


def batch(number: int) -> str:
    return f"{QUEUE}{number:04}.json"


def later_code(name: str) -> str:
    return f"{LATER_CODE}{name}.tar.gz"


def parent_manifest(trial: str) -> str:
    return f"{PARENTS}{trial}.json"


def parent_file(key: str) -> str:
    """Where a sweep keeps its copy of the object that has this key in its parent."""
    return PARENTS + key


def revision(name: str) -> str:
    return f"{REVISIONS}{name}.json"


def claim(trial: str, attempt: int) -> str:
    return f"{CLAIMS}{trial}.{attempt}.claim.json"


def end(trial: str, attempt: int) -> str:
    return f"{CLAIMS}{trial}.{attempt}.end.json"


def claimed_attempt(key: str) -> tuple[str, int, bool] | None:
    """Parses a key under CLAIMS into the trial, the attempt, and whether it is an end."""
    match = re.fullmatch(rf"{CLAIMS}(\w+)\.(\d+)\.(claim|end)\.json", key)
    return (match[1], int(match[2]), match[3] == "end") if match else None


def journal_segment(writer: str, number: int) -> str:
    return f"{JOURNALS}{writer}/{number:06}.json"


def journal_writer(key: str) -> str:
    return key.split("/")[1]


def trial_folder(trial: str) -> str:
    return f"{TRIALS}{trial}/"


def attempt_folder(trial: str, attempt: int) -> str:
    return f"trials/{trial}/{attempt}/"


def trial_log(trial: str, attempt: int) -> str:
    return f"{attempt_folder(trial, attempt)}log/"


def instance_log(rental: str) -> str:
    return f"instances/{rental}/log/"


def log_chunk(log: str, offset: int) -> str:
    return f"{log}{offset:014}.txt"


def metrics(trial: str, attempt: int) -> str:
    return attempt_folder(trial, attempt) + METRICS_FILE


def correction(name: str) -> str:
    return f"{CORRECTIONS}{name}.json"


def rows_file(source: str) -> str:
    """The name, in an attempt's folder, of the rows that were read from a metric source."""
    return METRICS_FILE if source == "file" else f"{source}.jsonl"


def outputs(trial: str, attempt: int) -> str:
    return f"{attempt_folder(trial, attempt)}output/"


def output_archives(trial: str, attempt: int) -> str:
    return f"{attempt_folder(trial, attempt)}output-archives/"


def checkpoints(trial: str) -> str:
    return f"trials/{trial}/checkpoints/"


def checkpoint(trial: str, attempt: int, serial: int) -> str:
    return f"{checkpoints(trial)}{attempt:04}-{serial:06}.json"


def checkpoint_files(trial: str) -> str:
    return f"trials/{trial}/checkpoint-files/"


def files_of_save(trial: str, attempt: int, serial: int) -> str:
    return f"{checkpoint_files(trial)}{attempt:04}-{serial:06}/"
