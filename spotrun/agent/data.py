"""Fetches the sweep's data sets, once for all of an instance's trials."""

import io
import logging
import os
import tarfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from spotrun.agent.health import Broken
from spotrun.agent.retry import with_retries
from spotrun.ledger import keys
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.files import inside
from spotrun.ledger.records import Piece
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger

_PARALLEL = 8
_REPORT_S = 10


def fetch(ledger: Ledger, folder: Path, may_go_on: Callable[[], bool]) -> bool:
    """Returns whether it got to the end."""
    if ledger.manifest.is_local:
        _link_in_place(ledger.manifest.data_links, folder)
        return True
    pieces = with_retries(ledger.read_pieces)
    total_mb, report_at = sum(each.size for each in pieces) / 2**20, time.monotonic()
    pool = ThreadPoolExecutor(_PARALLEL)
    try:
        sizes = {
            pool.submit(with_retries, partial(_fetch, ledger.bucket, piece, folder)): piece.size
            for piece in pieces
        }
        while sizes and may_go_on():
            for future in wait(sizes, timeout=1, return_when="FIRST_EXCEPTION").done:
                future.result()
                del sizes[future]
            if not sizes or time.monotonic() > report_at + _REPORT_S:
                report_at, done_mb = time.monotonic(), total_mb - sum(sizes.values()) / 2**20
                logging.warning("Fetched %.1f of %.1f MB of data.", done_mb, total_mb)
        return not sizes
    except STORE_ERRORS:  # some of which are OSErrors too
        raise
    except OSError as error:
        raise Broken(f"it could not store `data` ({error.strerror}); see `fleet.disk`") from error
    finally:
        pool.shutdown(cancel_futures=True)


def link_into(code: Path, folder: Path, places: Mapping[str, str | None]) -> None:
    for name, place in places.items():
        if place:
            (link := inside(code, place)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder / name)


def _link_in_place(paths: Mapping[str, str], folder: Path) -> None:
    for name, path in paths.items():
        if not os.path.exists(path):
            raise Broken(f"it cannot find {path}, which `data` names")
        (link := inside(folder, name)).parent.mkdir(exist_ok=True)
        link.symlink_to(path)


def _fetch(bucket: Store, piece: Piece, folder: Path) -> None:
    top = inside(folder, piece.dataset)
    if piece.file and piece.offset is None:
        return bucket.download(piece.key, inside(top, piece.file))
    if (body := bucket.read(piece.key)) is None:
        raise Broken(f"`data` is gone from s3://{bucket.bucket}/{keys.DATA}; submit anew")
    if piece.file:
        return _write(inside(top, piece.file), body, piece.offset or 0)
    with tarfile.open(fileobj=io.BytesIO(body)) as archive:
        for entry in archive:
            if content := archive.extractfile(entry):
                _write(inside(top, entry.name), content.read(), 0)
    return None


def _write(file: Path, content: bytes, offset: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    # Not truncated, as other threads write the file's other pieces.
    with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
        stream.seek(offset)
        stream.write(content)
