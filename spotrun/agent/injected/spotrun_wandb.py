"""Gives the real wandb a trial's parameters, and copies what it logs to the metrics file.

This runs in the trial's Python, which may be older than the agent's and has no spotrun.
"""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_OWN_CHOICES = ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_MODE")


def load(wandb: Any, execute: Callable[[Any], None]) -> None:
    """Runs wandb's own import, with the settings before it and the changes after."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if not _is_set_up():
        # Nobody will see these readings, and writing them would hide a stall.
        os.environ.setdefault("WANDB__DISABLE_STATS", "true")
    execute(wandb)
    if hasattr(wandb, "sdk"):  # and not a file of the user's that has the name
        _offer_parameters()
        _need_no_account(wandb)
        if os.environ.get("RANK", "0") == "0":  # or each value would count once for each rank
            _report_metrics(wandb)


def _offer_parameters() -> None:
    """As W&B's agent does, so that wandb itself locks them against the script's defaults."""
    source = Path(os.environ["SPOTRUN_PARAMS"])
    params = {name: {"value": value} for name, value in json.loads(source.read_text()).items()}
    if params and "WANDB_SWEEP_PARAM_PATH" not in os.environ:
        file = source.with_name(f"wandb-{os.getpid()}.yaml")
        # wandb depends on PyYAML, which would read JSON's 1e-05 as text.
        file.write_text(__import__("yaml").safe_dump(params))
        os.environ["WANDB_SWEEP_PARAM_PATH"] = str(file)


def _is_set_up() -> bool:
    """Whether the user has chosen a mode or given a key, perhaps by `wandb login` in `setup`."""
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "")).hostname or "api.wandb.ai"
    netrc = os.path.expanduser(os.environ.get("NETRC", "~/.netrc"))
    has_logged_in = os.path.isfile(netrc) and host.encode() in Path(netrc).read_bytes()
    return has_logged_in or any(map(os.environ.get, _OWN_CHOICES))


def _need_no_account(wandb: Any) -> None:
    """Decides at each call, since a script may come by its key after the import."""
    real_login, real_init = wandb.login, wandb.init

    @wraps(real_login)
    def login(*args: Any, **options: Any) -> Any:
        has_key = any(args) or options.get("key") or _is_set_up()
        return real_login(*args, **options) if has_key else True

    @wraps(real_init)
    def init(*args: Any, **options: Any) -> Any:
        has_key = getattr(options.get("settings"), "api_key", None) or _is_set_up()
        if not has_key and options.get("mode") != "disabled":
            options["mode"] = "offline"
        return real_init(*args, **options)

    wandb.login, wandb.init = login, init


def _report_metrics(wandb: Any) -> None:
    report, real_init = _Report(os.environ["SPOTRUN_METRICS"]), wandb.init
    # On the class, for a run that was pickled into a process that never calls `init`.
    runs = wandb.sdk.wandb_run.Run
    _listen(runs, "log", lambda _, *args, **options: report.log(*args, **options))
    _listen(runs, "finish", lambda *_, **__: report.finish())

    @wraps(real_init)
    def init(*args: Any, **options: Any) -> Any:
        run = real_init(*args, **options)
        summary = type(run.summary)
        _listen(summary, "update", lambda _, d=(), **more: report.summarise(dict(d, **more)))
        if issubclass(summary, dict):  # a disabled run's, whose `log` only updates it
            _listen(summary, "__setitem__", lambda _, name, value: report.summarise({name: value}))
        return run

    wandb.init = init
    atexit.register(report.finish)


def _listen(owner: Any, method: str, listener: Callable[..., None]) -> None:
    """Has `listener` called with the arguments of each call that succeeds."""
    real = getattr(owner, method)
    if getattr(real, "spotrun_listens", None) is True:
        return

    @wraps(real)
    def heard(*args: Any, **options: Any) -> Any:
        result = real(*args, **options)
        with suppress(Exception):  # a change in wandb, or a full disk, must not end the training
            listener(*args, **options)
        return result

    heard.__dict__["spotrun_listens"] = True
    setattr(owner, method, heard)


class _Report:
    """Writes at once, even for `commit=False`, because SIGTERM would lose whatever waits."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._logged: dict[str, Any] = {}
        self._overrides: dict[str, Any] = {}

    def log(self, data: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
        values = dict(_scalars(data))
        self._logged.update(values)
        for name in values:
            self._overrides.pop(name, None)
        self._append(values and {**dict(_scalars({"step": step})), **values})

    def summarise(self, data: Mapping[str, Any]) -> None:
        """A logged metric's summary waits for the end, so as not to count as a further value."""
        values = dict(_scalars(data))
        self._overrides.update((name, values[name]) for name in values if name in self._logged)
        self._append({name: values[name] for name in values if name not in self._logged})

    def finish(self) -> None:
        overrides, self._overrides = self._overrides, {}
        self._append({name: new for name, new in overrides.items() if new != self._logged[name]})

    def _append(self, row: dict[str, Any]) -> None:
        if row:
            with open(self._file, "a") as stream:
                stream.write(json.dumps(row) + "\n")


def _scalars(data: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Numbers and text under dotted names. Media, tables and arrays are left out."""
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}.")
            continue
        if not isinstance(value, (int, float, str)):
            # Each library has its own error for a tensor that holds several numbers.
            with suppress(Exception):
                value = value.item() if hasattr(value, "item") else float(value)
        if isinstance(value, (int, float, str)):
            yield f"{prefix}{name}", value
