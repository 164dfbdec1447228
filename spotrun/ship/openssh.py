"""What is left to OpenSSH's client: a jump host, with the user's own config, and a terminal."""

import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spotrun.errors import InputError

_UNASKED = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]
_OWN_FAILURE = 255
_TRY_S = 30


@dataclass(frozen=True)
class Host:
    address: str
    port: int
    user: str
    public_key: str
    jump_host: str | None = None


def host_name_of(jump_host: str) -> str:
    """As ~/.ssh/config resolves it. Nothing is dialled."""
    argv = [_ssh(), "-G", _destination(jump_host)]
    lines = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    return next((line.split()[1] for line in lines if line.startswith("hostname ")), "")


def why_unreachable(jump_host: str) -> str | None:
    argv = [_ssh(), *_UNASKED, _destination(jump_host), "true"]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRY_S)
    except subprocess.TimeoutExpired:
        return "it did not answer"
    # A jump host that gives no shell still forwards.
    return _last_line(done.stderr) if done.returncode == _OWN_FAILURE else None


def login_command(jump_host: str) -> str:
    return f"ssh {_destination(jump_host)} true"


@contextmanager
def forwarded(host: Host) -> Iterator[socket.socket]:
    """A connection to `host` through its jump host."""
    assert host.jump_host
    argv = [_ssh(), *_UNASKED, "-W", f"{host.address}:{host.port}", _destination(host.jump_host)]
    near, far = socket.socketpair()
    with near, tempfile.TemporaryFile() as complaints:
        with far:
            process = subprocess.Popen(
                argv, stdin=far.fileno(), stdout=far.fileno(), stderr=complaints
            )
        try:
            yield near
        except Exception as error:
            if process.poll() != _OWN_FAILURE:
                raise
            complaints.seek(0)
            raise OSError(f"{host.jump_host}: {_last_line(complaints.read())}") from error
        finally:
            process.kill()
            process.wait()


def log_in(host: Host, key: Path, remote: Sequence[str], forwards: Sequence[str], tty: bool) -> int:
    """Runs `remote` on this process's streams, or with none only forwards. Returns ssh's status."""
    with tempfile.TemporaryDirectory(prefix="spotrun-") as folder:
        known_hosts = Path(folder, "known_hosts")
        known_hosts.write_text(f"spotrun {host.public_key}\n")
        options = {
            "HostKeyAlias": "spotrun",
            "HostKeyAlgorithms": "ssh-ed25519",
            "UserKnownHostsFile": _path_option(known_hosts),
            "StrictHostKeyChecking": "yes",
            "CheckHostIP": "no",
            "UpdateHostKeys": "no",
            "IdentityFile": _path_option(key),
            "IdentitiesOnly": "yes",
            "ForwardAgent": "no",
            "ControlPath": "none",
            "ExitOnForwardFailure": "yes",
            "ConnectTimeout": "15",
            "ServerAliveInterval": "15",  # an instance can vanish without a goodbye
        }
        argv = [_ssh(), "-p", str(host.port), "-l", host.user, "-t" if tty else "-T"]
        argv += [f"-o{name}={value}" for name, value in options.items()]
        argv += [f"-L{each}" for each in forwards]
        argv += ["-J", host.jump_host] if host.jump_host else []
        argv += [host.address, shlex.join(remote)] if remote else ["-N", host.address]
        sys.stdout.flush()
        status = subprocess.run(argv).returncode
    return status if status >= 0 else 128 - status


def _ssh() -> str:
    if program := shutil.which("ssh"):
        return program
    raise InputError("`ssh` is not installed. Install OpenSSH's client (Debian: openssh-client).")


def _destination(jump_host: str) -> str:
    return f"ssh://{jump_host}" if ":" in jump_host else jump_host


def _path_option(path: Path) -> str:
    escaped = path.as_posix().replace("%", "%%").replace('"', '\\"')
    return f'"{escaped}"'


def _last_line(said: bytes) -> str:
    return said.decode(errors="replace").strip().rpartition("\n")[2].strip().rstrip(".")
