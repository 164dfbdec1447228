"""Starts, finds and stops the sandbox's background process: one for each SPOTRUN_HOME."""

import http.client
import importlib.util
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

from spotrun import resources
from spotrun.errors import CloudError, InputError, suggest

ADDRESS_FILE = "address.json"
LOCK_FILE = "lock"
LOG_FILE = "server.log"
CONTROL_PATH = "/_sandbox/"

_CONFIG_FILE = "config.yaml"
_START_S = 120
_STOP_S = 60
_LONGEST_NOTICE_S = 10**9  # A timer cannot wait for ever.
_CONFLICTING = (
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_DEFAULT_PROFILE",
    "AWS_ENDPOINT_URL_",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_PROFILE",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "AWS_USE_",
    "SPOTRUN_LOCAL",
    "SPOTRUN_PROFILE",
)


def folder() -> Path:
    return resources.home() / "sandbox"


def check_can_run() -> None:
    if os.name != "posix":
        raise InputError("The sandbox needs Linux or macOS. On Windows, run it under WSL.")
    if not all(importlib.util.find_spec(name) for name in ("moto", "flask", "flask_cors")):
        raise InputError(
            'The sandbox is not installed. In spotrun\'s folder, run: pip install ".[sandbox]"'
        )


def start(*, stay: bool, process: subprocess.Popen[bytes] | None = None) -> dict[str, str]:
    """Starts the sandbox if needed, and returns the variables that point AWS clients at it.

    With `stay`, the sandbox keeps running when it is idle. `process` is one to wait for, which
    the caller has spawned.
    """
    check_can_run()
    give_up_at = time.monotonic() + _START_S
    while not _send("stay" if stay else "ping"):
        if time.monotonic() > give_up_at or (process and process.poll()):
            raise _failure("start")
        if (not process or process.poll() == 0) and not _is_running():
            process = spawn()
        time.sleep(0.05)
    (folder() / _CONFIG_FILE).touch()
    return _environment(*_address())


def keep_running() -> None:
    """Counts as a use of the sandbox, if it is running."""
    if os.name == "posix":
        _send("ping")


def stop() -> bool:
    """Stops the sandbox, and returns whether it was running."""
    was_running = _is_running()
    give_up_at = time.monotonic() + _STOP_S
    while _is_running():
        if time.monotonic() > give_up_at:
            raise _failure("stop")
        _send("stop")
        time.sleep(0.1)
    return was_running


def reclaim(instance: str | None, notice_s: float) -> list[str]:
    """Reclaims one spot instance, or all of them with None, and returns their ids."""
    if not isinstance(notice_s, int | float) or not 0 <= notice_s <= _LONGEST_NOTICE_S:
        raise InputError(
            f"The notice must be a number of seconds from 0 to {_LONGEST_NOTICE_S:,}, such as 120."
        )
    running = [each["id"] for each in meter() if each["spot"] and not each["ended_at"]]
    if instance is not None and instance not in running:
        hint = suggest(instance, running) if running else "None is running."
        raise InputError(f"`{instance}` is not a running spot instance of the sandbox. {hint}")
    chosen = running if instance is None else [instance]
    _send("reclaim", {"instances": chosen, "notice_s": notice_s})
    return chosen


def meter() -> list[dict[str, Any]]:
    """Returns what AWS would charge for each instance since the sandbox started."""
    return list((_send("meter") or {}).get("readings", []))


def inject(faults: list[dict[str, Any]], defects: list[str]) -> None:
    """Replaces the faults of requests, and the defects of the next instances."""
    if not _send("inject", {"faults": faults, "defects": defects}):
        raise CloudError("The sandbox is not running.")


def set_conditions(**conditions: object) -> None:
    """Sets the given fields of `Conditions`. The others return to their defaults."""
    if not _send("conditions", conditions):
        raise _failure("accept the conditions")


def authorisations() -> list[tuple[str, str, bool]]:
    """Returns (caller, IAM action, allowed) for the calls since the conditions were last set."""
    return [tuple(each) for each in (_send("ping") or {}).get("authorisations", [])]


def costly_requests() -> int:
    """Counts S3's PUTs, POSTs and LISTs since the sandbox started. Each costs twelve GETs."""
    return int((_send("ping") or {}).get("costly_requests", 0))


def requests_usd() -> dict[str, float]:
    """Returns what AWS would charge for S3's requests since the sandbox started, by access key."""
    return dict((_send("ping") or {}).get("requests_usd", {}))


def conflicting_variables() -> list[str]:
    """Returns the variables now set that would override the sandbox's endpoint or credentials."""
    return sorted(name for name in os.environ if name.startswith(_CONFLICTING))


def _failure(action: str) -> CloudError:
    return CloudError(f"The sandbox did not {action}. See {folder() / LOG_FILE}.")


def _environment(port: int, key: str) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    unproxied = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    no_proxy = ",".join(dict.fromkeys(filter(None, [*unproxied, "127.0.0.1"])))
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": "sandbox",
        "AWS_DEFAULT_REGION": region,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "SPOTRUN_IP_ECHO_URL": f"{url}{CONTROL_PATH}address",
        # The user's own config names subnets and a bucket that are not in this account.
        "SPOTRUN_CONFIG": os.environ.get("SPOTRUN_CONFIG") or str(folder() / _CONFIG_FILE),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }


def _address() -> tuple[int, str]:
    address = json.loads((folder() / ADDRESS_FILE).read_text())
    return address["port"], address["key"]


def _send(request: str, details: object = None) -> dict[str, Any] | None:
    """Sends a control request. Returns the reply, or None if there is none."""
    if not _is_running():
        return None  # its old port may belong to another program now
    try:
        port, key = _address()
        url = f"http://127.0.0.1:{port}{CONTROL_PATH}{request}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", key)]
        with opener.open(url, json.dumps(details).encode(), timeout=30) as reply:
            return dict(json.load(reply))
    except (OSError, ValueError, http.client.HTTPException):  # it can exit in mid-reply
        return None


def _is_running() -> bool:
    import fcntl

    try:
        with (folder() / LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def spawn(*, is_private: bool = False) -> subprocess.Popen[bytes]:
    """If this process dies, a private sandbox stops and deletes its whole SPOTRUN_HOME."""
    owner = [str(os.getpid())] if is_private else []
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        log = (folder() / LOG_FILE).open("ab")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder()}: {error.strerror}. Set SPOTRUN_HOME to another folder."
        ) from error
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    fake = {"AWS_ACCESS_KEY_ID": "sandbox", "AWS_SECRET_ACCESS_KEY": "sandbox"}
    with log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "spotrun.sandbox", *owner],
            cwd=folder(),
            env=inherited | fake | {"AWS_EC2_METADATA_DISABLED": "true"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
