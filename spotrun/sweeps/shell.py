"""Logging in to a sweep's instance."""

import re
import socket
import sys
from collections.abc import Callable, Sequence

from spotrun.agent.assignment import ATTEMPTS_FOLDER, SHELL_FILE, attempt_name
from spotrun.aws import firewall
from spotrun.aws.cloud import Cloud, chosen_cloud, is_loopback
from spotrun.aws.errors import as_cloud_errors
from spotrun.aws.images import USER
from spotrun.aws.instances import BUCKET_TAG, describe_sweep_instances
from spotrun.errors import CloudError, InputError, suggest
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import End
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import find_trial, open_ledger, read_sweep
from spotrun.resources import template
from spotrun.ship import openssh
from spotrun.ship.keys import own_key, own_key_file
from spotrun.spec.model import Fleet

_KEEP_HINT = "Next time, `--keep-failed 10m` keeps an instance after a failure."


@as_cloud_errors()
def ssh(
    sweep: str | None,
    trial: str | None,
    instance: str | None,
    ports: Sequence[str],
    command: str | None,
    say: Callable[[str], None],
) -> int:
    """Run a shell, a command or only tunnels, and return OpenSSH's exit status."""
    if trial and instance:
        raise InputError("Give --trial or --instance, not both.")
    tunnels = [_parse_tunnel(each) for each in ports]
    if not (cloud := chosen_cloud()):
        raise InputError("A sweep with --local has no instance to log in to. See `spotrun logs`.")
    ledger = open_ledger(cloud, sweep)
    found = read_sweep(cloud, ledger)
    rental, shell_file = _choose_instance(ledger, found, trial, instance, say)
    host = _open_access(cloud, ledger, rental)
    assert rental.started
    say(f"{rental.started.instance_id} ends when its work does, even while you are logged in.")
    for local, remote in tunnels:
        say(f"http://localhost:{local} leads to its port {remote}.")
    is_terminal = sys.stdin.isatty()
    argv = ["bash", "-c", template("open-shell.sh"), "bash", shell_file, SHELL_FILE]
    if command is not None:
        argv.append(command)
    elif tunnels and not is_terminal:
        argv = []  # Only the tunnels are wanted.
    forwards = [f"127.0.0.1:{local}:localhost:{remote}" for local, remote in tunnels]
    tty = is_terminal and sys.stdout.isatty()
    return openssh.log_in(host, own_key_file(), argv, forwards, tty=tty)


def _parse_tunnel(written: str) -> tuple[int, int]:
    """Return the local and the remote port of an `-L` option."""
    match = re.fullmatch(r"([0-9]{1,5})(?::(?:localhost:|127\.0\.0\.1:)?([0-9]{1,5}))?", written)
    local, remote = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not (0 < local < 2**16 and 0 < remote < 2**16):
        raise InputError(
            f"-L {written}: give a port, as in -L 8888, or yours and its, as in 9000:8888."
        )
    return (local if ":" in written else _free_port(local)), remote


def _free_port(wanted: int) -> int:
    """Return `wanted`, or another port if it is taken, for example by a local Jupyter."""
    try:
        probe = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])


def _choose_instance(
    ledger: Ledger,
    sweep: Sweep,
    trial: str | None,
    instance: str | None,
    say: Callable[[str], None],
) -> tuple[Rental, str]:
    """Return the instance to log in to, and the file there that sets a shell up."""
    history = ledger.history
    live = {
        each.started.instance_id: each
        for each in history.rentals()
        if each.started and not each.ended and not each.dismissed
    }
    wanted = find_trial(sweep, trial) if trial else None
    ran_on = wanted.attempts[-1].instance if wanted and wanted.attempts else None
    if host := next((each for each in sweep.hosts if each.id == ran_on), None):
        raise InputError(f"That trial is on {host.host}, which is your own. Use plain `ssh`.")
    if not live:
        raise InputError(f"{sweep.id} has no instance now, as it is {sweep.state}. {_KEEP_HINT}")
    if instance:
        if instance not in live:
            raise InputError(f"`{instance}` is not live in {sweep.id}. {suggest(instance, live)}")
        return live[instance], SHELL_FILE
    if not wanted:
        return max(live.values(), key=_preference), SHELL_FILE
    if ran_on is None:
        raise InputError(f"Trial {wanted.id} has not started. Leave --trial out, or try later.")
    if ran_on not in live:
        raise InputError(f"The instance of trial {wanted.id} has ended. {_KEEP_HINT}")
    attempt = history.attempts(wanted.id)[-1]
    is_kept = wanted.state == "failed" and bool(ledger.settings.job.keep_failed_s)
    if isinstance(attempt, End) and not is_kept:
        say(f"Trial {wanted.id} has ended and its folder is gone, so this is `setup`'s.")
    name = attempt_name(attempt.trial, attempt.attempt)
    return live[ran_on], f"{ATTEMPTS_FOLDER}/{name}/{SHELL_FILE}"


def _preference(rental: Rental) -> tuple[bool, bool, bool]:
    """Prefer an instance for trials, then one kept after a failure, then one with an agent."""
    return not rental.launch.is_scheduler, rental.phase == "kept", bool(rental.agent)


def _open_access(cloud: Cloud, ledger: Ledger, rental: Rental) -> openssh.Host:
    """Find the instance's address, and open spotrun's security group to this machine."""
    key = own_key()
    launch = rental.launch
    if launch.client_key != key.public:
        raise InputError(
            "That instance lets in only the machine that launched it, with the key in its "
            f"SPOTRUN_HOME. Run this there, or copy that key to {own_key_file()}."
        )
    fleet = Fleet.model_validate(ledger.settings.spec.get("fleet") or {})
    statuses = describe_sweep_instances(cloud, ledger.manifest.id, launch.region)
    status = next((each for each in statuses if each.rental == rental.name), None)
    address = status.address_for(fleet.is_private) if status else None
    if not status or not address:
        raise CloudError("The instance has no address yet. Try again in a minute.")
    if cloud.simulated and not is_loopback(address):
        raise CloudError(f"A local EC2 gave the address {address}. Use --sandbox.")
    if not fleet.security_groups:
        tags = fleet.tags | {BUCKET_TAG: ledger.bucket.bucket}
        firewall.ensure_ssh_access(
            cloud, launch.region, status.vpc, firewall.own_address(), key.fingerprint, tags
        )
    return openssh.Host(address, status.ssh_port, USER, launch.host_key, fleet.jump_host)
