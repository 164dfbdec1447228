"""Packs the user's code, and the agent with the parts of boto3 that it needs."""

import importlib.util
import io
import os
import re
import stat
import sys
import tarfile
from collections.abc import Iterator
from importlib.metadata import requires, version
from pathlib import Path

from spotrun.resources import template, templates
from spotrun.ship.selection import Selection, unreadable

_OWN_MODULES = ["__init__.py", "command.py", "errors.py", "startup.py", "timings.py"]
# The last agent words its notification with the code that `results` and `cost` use.
_FOR_NOTIFY = ["cost", "models", "notify", "report", "spec/__init__.py", "spec/defaults.py"]
_OWN_PARTS = [*_OWN_MODULES, "agent", "ledger", "metrics", *_FOR_NOTIFY]
_LIBRARIES = ["boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3", "six"]
_SERVICES = {"ecr", "s3", "sts"}
_ENTRY_POINT = b"""from spotrun.startup import collect_garbage_less

collect_garbage_less()
from spotrun.agent.__main__ import main

main()
"""
_COMPRESSION = 3


def pack_code(selection: Selection, archive: Path) -> None:
    with _create(archive) as tar:
        for path in selection.sizes:
            try:
                _add(tar, selection.root / path, path)
            except OSError as error:
                raise unreadable(error) from error


def list_code(archive: Path) -> Selection:
    with tarfile.open(archive) as tar:
        return Selection(archive, {entry.name: entry.size for entry in tar}, [], None, False)


def pack_agent(archive: Path, *, link_libraries: bool = False) -> None:
    """Packs a folder `agent` that any Python from 3.10 can run, with nothing installed.

    With `link_libraries` it runs on this machine alone, and starts sooner.
    """
    package = Path(__file__).parents[1]
    sources = [(package / part, package.parent) for part in _OWN_PARTS]
    for name in _LIBRARIES:
        found = importlib.util.find_spec(name)
        if found and found.origin:  # `six` may be missing, as only an older dateutil needs it
            origin = Path(found.origin)
            source = origin.parent if found.submodule_search_locations else origin
            sources.append((source, source.parent))
    # The bytecode of loaded modules saves the same Python version a second. Others ignore it.
    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    cache_tag = sys.implementation.cache_tag
    with _create(archive) as tar:
        add_bytes(tar, "agent/__main__.py", _ENTRY_POINT)
        for source, base in sources:
            if link_libraries and not source.is_relative_to(package):
                link = tarfile.TarInfo(f"agent/{source.name}")
                link.type, link.linkname = tarfile.SYMTYPE, str(source)
                tar.addfile(link)
                continue
            for file in _needed_files(source):
                _add(tar, file.resolve(), f"agent/{file.relative_to(base).as_posix()}")
                compiled = file.parent / "__pycache__" / f"{file.stem}.{cache_tag}.pyc"
                if str(file) in loaded and compiled.exists():
                    _add(tar, compiled.resolve(), f"agent/{compiled.relative_to(base).as_posix()}")


def add_bytes(tar: tarfile.TarFile, name: str, content: bytes, mode: int = 0o644) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    entry.mode = mode
    tar.addfile(entry, io.BytesIO(content))


def _create(archive: Path) -> tarfile.TarFile:
    return tarfile.open(archive, "w:gz", compresslevel=_COMPRESSION, format=tarfile.GNU_FORMAT)


def _add(tar: tarfile.TarFile, file: Path, name: str) -> None:
    # `tar.add` would look up each file's owner, which is slow and reveals the user's name.
    status = file.lstat()
    entry = tarfile.TarInfo(name)
    entry.mode = stat.S_IMODE(status.st_mode)
    entry.mtime = int(status.st_mtime)
    if stat.S_ISLNK(status.st_mode):
        entry.type = tarfile.SYMTYPE
        entry.linkname = os.readlink(file)
        tar.addfile(entry)
    else:
        entry.size = status.st_size
        with file.open("rb") as content:
            tar.addfile(entry, content)


def _needed_files(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
    for parent, folders, files in os.walk(source):
        is_data = Path(parent) == source / "data"
        folders[:] = [f for f in folders if f != "__pycache__" and (f in _SERVICES or not is_data)]
        yield from (Path(parent, name) for name in files if name != "examples-1.json")


def pack_scheduler(archive: Path, config_files: dict[str, bytes]) -> None:
    """Packs a folder `agent` that installs this spotrun's libraries and runs its scheduler."""
    package = Path(__file__).parents[1]
    requirements = requires("spotrun") or []
    wanted = [re.split(r"[^\w.-]", each)[0] for each in requirements if ";" not in each]
    # Plotly is large, and only for reports.
    pins = "".join(f"{name}=={version(name)}\n" for name in wanted if name != "plotly")
    with _create(archive) as tar:
        add_bytes(tar, "agent/__main__.py", template("start-scheduler.py").encode())
        for name, content in (config_files | {"requirements.txt": pins.encode()}).items():
            add_bytes(tar, name, content)
        for file in _needed_files(package):
            if "_templates" not in file.relative_to(package).parts:
                _add(tar, file.resolve(), f"source/{file.relative_to(package.parent).as_posix()}")
        for file in _needed_files(templates()):
            name = file.relative_to(templates()).as_posix()
            _add(tar, file.resolve(), f"source/templates/{name}")
