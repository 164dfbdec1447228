"""Finds, checks and uploads a sweep's inputs other than its code: `data` and `secrets`."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from botocore.exceptions import ClientError

from spotrun import command
from spotrun.agent.redaction import SHORTEST_TELLING, WEBHOOK
from spotrun.aws.cloud import Cloud
from spotrun.cost.bill import storage_usd
from spotrun.errors import CloudError, InputError
from spotrun.ledger import keys
from spotrun.ledger.records import Piece
from spotrun.ledger.s3 import S3Store, error_code
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.usage import Usage
from spotrun.notify.services import BadUrl, Webhook
from spotrun.planning.stored import local_bucket
from spotrun.report import wording
from spotrun.ship.data import LocalData, StoredData, Uploader
from spotrun.ship.selection import IGNORE_FILE, Selection
from spotrun.spec.load import SpecFile, resolved

Data = Sequence[LocalData | StoredData]

_PROGRESS_EVERY_S = 5


def secrets_of(source: SpecFile) -> dict[str, str]:
    """Read the spec's secrets from the environment. Each must be set, as must `notify`'s URL."""
    if missing := _missing_secrets(source):
        name = missing[0]
        message = f"{name} is not set here. Run `export {name}=...` first. Nothing was rented."
        raise source.document.error(("secrets",), message)
    secrets = {name: os.environ[name] for name in source.spec.secrets}
    if not (variable := source.spec.notify):
        return secrets
    if not (url := _webhook_url(source, variable)):
        raise source.document.error(
            ("notify",),
            f"{variable} is not set here. Run `export {variable}=<the URL>` first, or add "
            "--set notify=null to do without. Nothing was rented.",
        )
    return secrets | {WEBHOOK: url}


def _webhook_url(source: SpecFile, variable: str) -> str | None:
    """Return the URL that the variable holds, if it is set, after checking it."""
    if not (url := os.environ.get(variable, "").strip()):
        return None
    try:
        Webhook.parse(url)
    except BadUrl as error:
        raise source.document.error(("notify",), f"{variable} {error}.") from None
    if url in str(source.document.data):
        message = f"the URL in {variable} is also written in the spec, which is stored. Remove it."
        raise source.document.error(("notify",), message)
    return url


def _missing_secrets(source: SpecFile) -> list[str]:
    """Return the secrets that are not set here, after refusing a command that expands one."""
    if exposed := set(command.variables(source.spec.trial_command)) & set(source.spec.secrets):
        name = min(exposed)
        message = f"would put the secret {name} in the process list. Read it in the program."
        raise source.document.error(("command",), message)
    return [name for name in source.spec.secrets if not os.environ.get(name)]


def local_data(source: SpecFile, spec_folder: Path) -> list[LocalData]:
    """List the files of each data set that is on this machine."""
    found = []
    for name, dataset in source.spec.data.items():
        if dataset.is_in_s3:
            continue
        key = ("data", name)
        path = resolved(dataset.source, spec_folder)
        if path.is_relative_to(Path(local_bucket().bucket).resolve()):
            message = "is among a sweep's stored files, which `rm` may delete. Use `from` instead."
            raise source.document.error(key, message)
        try:
            found.append(LocalData.find(name, path))
        except OSError as error:
            problem = f"cannot read {error.filename}: {error.strerror}."
            message = f"{problem} Name a folder, relative to this file."
            raise source.document.error(key, message) from None
        if not found[-1].sizes:
            raise source.document.error(key, f"{path} holds no file. Name another.")
        if source.workdir.is_relative_to(path):
            message = "holds the code itself. Name a folder with only data in it."
            raise source.document.error(key, message)
    return found


def without_data(selection: Selection, source: SpecFile, data: list[LocalData]) -> Selection:
    """Remove the data sets' files from the code, so that they are not shipped twice."""
    data_files = {os.path.join(each.root, path) for each in data for path in each.sizes}
    data_roots = {each.root for each in data}

    def is_data(path: str) -> bool:
        file = os.path.join(selection.root, path)
        return file in data_files or Path(file).resolve() in data_roots

    sizes = {path: size for path, size in selection.sizes.items() if not (data and is_data(path))}
    for name, dataset in source.spec.data.items():
        if not dataset.at:
            continue
        for path in sizes:
            if f"{path}/".startswith(f"{dataset.at}/") or dataset.at.startswith(f"{path}/"):
                message = f"is taken by the shipped file {path}. Move it, or choose another place."
                raise source.document.error(("data", name, "at"), message)
    return replace(selection, sizes=sizes)


def data_links(data: Data) -> dict[str, str]:
    """Return the path of each data set, by the name that a link to it gets with `--local`."""
    links = {}
    for each in data:
        if isinstance(each, LocalData) and each.file:
            links[f"{each.name}/{each.file}"] = str(each.root / each.file)
        elif isinstance(each, LocalData):
            links[each.name] = str(each.root)
    return links


def stored_data(cloud: Cloud, source: SpecFile) -> Iterator[StoredData]:
    """List the objects of each data set that is in S3, and check that they can be read."""
    for name, dataset in source.spec.data.items():
        if not dataset.is_in_s3:
            continue
        bucket, _, prefix = dataset.source.removeprefix("s3://").partition("/")
        s3 = cloud.s3(cloud.region)
        try:
            found = StoredData.find(name, S3Store(s3, bucket), prefix)
            if entry := next((each for each in found.objects.values() if each.size), None):
                s3.get_object(Bucket=bucket, Key=entry.key, Range="bytes=0-0")["Body"].close()
        except ClientError as error:
            if error_code(error) == "AccessDenied":
                needed = "That takes s3:ListBucket and s3:GetObject, and the use of any KMS key."
                raise CloudError(
                    f"`data.{name}`: cannot read {dataset.source}. {needed}"
                ) from error
            if error_code(error) != "NoSuchBucket":
                raise
            found = StoredData(name, bucket, {})
        if not found.objects:
            message = f"there is nothing at {dataset.source}. Check its spelling."
            raise source.document.error(("data", name), message)
        if _copying_usd([found]) > source.spec.budget / 2:
            message = f"copying its {len(found.objects):,} objects would take most of the budget."
            raise source.document.error(("data", name), f"{message} Pack them into archives.")
        yield found


def check_data_is_kept(ledger: Ledger) -> None:
    for path in ledger.manifest.data_links.values():
        if not os.path.exists(path):
            raise InputError(f"The sweep's data is gone from {path}. Put it back there.")
    if ledger.settings.job.data and not ledger.manifest.is_local:
        stored = {entry.key for entry in ledger.bucket.entries(keys.DATA)}
        if any(piece.key not in stored for piece in ledger.read_pieces()):
            raise CloudError(
                f"The sweep's data is gone from {keys.DATA} in its bucket. Submit a new sweep."
            )


def check_code_lacks(secrets: dict[str, str], selection: Selection, source: SpecFile) -> None:
    """Refuse code that holds a secret's value, because the code is stored in the bucket."""
    values = {name: os.fsencode(v) for name, v in secrets.items() if len(v) >= SHORTEST_TELLING}
    if not values:
        return
    for path in selection.sizes:
        file = selection.root / path
        content = b"" if file.is_symlink() or not os.access(file, os.R_OK) else file.read_bytes()
        if leaked := [name for name, value in values.items() if value in content]:
            message = f"{path} holds the value of {leaked[0]}, and would be stored in S3."
            key = "notify" if leaked[0] == WEBHOOK else "secrets"
            raise source.document.error((key,), f"{message} List it in {IGNORE_FILE}.")


def _copying_usd(data: Data) -> float:
    count = sum(len(each.objects) for each in data if isinstance(each, StoredData))
    return Usage(writes=count, reads=count).requests_usd


def total_bytes(data: Data) -> int:
    return sum(sum(each.sizes.values()) for each in data)


def notes(source: SpecFile, data: Data) -> Iterator[str]:
    if missing := _missing_secrets(source):
        yield f"`submit` needs these secrets in its environment: {', '.join(missing)}."
    if (variable := source.spec.notify) and _webhook_url(source, variable):
        yield f"When the sweep ends, a notification goes to the URL in {variable}."
    elif variable:
        yield f"`submit` needs the URL for `notify` in its environment, as {variable}."
    if size := total_bytes(data):
        files = wording.counted(sum(len(each.sizes) for each in data), "file")
        yield (
            f"Data: {files}, {wording.size(size)}. Files that are not yet in the bucket are copied "
            f"to {keys.DATA}. Keeping them all costs {wording.money(storage_usd(size))} a month."
        )
    usd = _copying_usd(data)
    if usd >= 0.01:
        yield f"Copying the data takes up to {wording.money(usd)} of the budget."


def upload(bucket: Store, data: Data, say: Callable[[str], None]) -> list[Piece]:
    if not data:
        return []
    pieces = []
    total = wording.size(total_bytes(data))
    done = 0
    said_at = time.monotonic()
    for piece in Uploader(bucket).upload(data):
        pieces.append(piece)
        done += piece.size
        if time.monotonic() > said_at + _PROGRESS_EVERY_S:
            say(f"Storing data: {wording.size(done)} of {total}.")
            said_at = time.monotonic()
    return pieces
