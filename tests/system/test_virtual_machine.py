"""The user-data in a real virtual machine, with real cloud-init, systemd and OpenSSH.

Opt in with GUEST set to a folder that tests/support/build_guest.sh has filled.
"""

import threading
import time
from dataclasses import replace

import pytest
from agents import new_sweep, reasons
from guest import TIMEOUT_S, booted, needs_guest
from helpers import wait_for

from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.records import Job
from spotrun.ship.keys import KeyPair
from spotrun.ship.ssh import ShippingFailed, ship

HOLD_LOCK = (
    'import fcntl, time; fcntl.lockf(f := open("/var/lib/dpkg/lock-frontend", "w"), 2); '
    'print("held", flush=True); time.sleep(60)'
)

# The first takes memory a megabyte at a time, which makes Linux thrash before it kills.
HOG_AND_NEIGHBOUR = """
    if [ $SPOTRUN_TRIAL = 0001 ]; then
      python3 -c 'held = [b"x" * 2**20 for _ in iter(int, 1)]'; status=$?
      touch ~/killed; exit $status
    fi
    until [ -e ~/killed ]; do sleep 1; done
"""

pytestmark = needs_guest


def test_the_code_arrives_runs_and_the_guest_powers_off(tmp_path, bundle, sandbox):
    setup = "sudo apt-get install -y sudo; command -v python pip; cd ..; python -m pip --version"
    ledger, assignment = new_sweep(bundle, Job("./run", setup=setup))
    with booted(tmp_path / "guest", bundle.client_key, time.time() + 3600) as guest:
        wait_for(lambda: "status: done" in guest.run("cloud-init status --wait"), TIMEOUT_S)
        guest.note("the pinned host key is served, and cloud-init is done")
        assert guest.run("ls /etc/ssh/ssh_host_*_key") == "/etc/ssh/ssh_host_ed25519_key"
        assert guest.run("apt-config shell on APT::Periodic::Enable") == "on='0'"
        assert guest.run("ls /var/lib/systemd/linger") == "ubuntu"
        stranger = replace(guest.host, public_key=KeyPair.generate().public)
        with pytest.raises(ShippingFailed, match="Bad host key"):
            ship(stranger, bundle, assignment, 0, threading.Event())

        tunnel = guest.connect_to_sandbox()
        lock_holder = guest.ssh(f"sudo python3 -c '{HOLD_LOCK}'")
        assert lock_holder.stdout.readline() == "held\n"
        guest.note("apt's lock is held for 60 s")

        ship(guest.host, bundle, assignment, TIMEOUT_S, threading.Event())
        guest.note("the code has arrived, and the agent has reached the bucket")
        guest.wait_for_power_off("the agent has exited")
        for session in (tunnel, lock_holder):
            session.kill()
            session.communicate()
    log = log_tail(ledger.store, keys.instance_log("one"), 99)
    print(log)
    assert "/home/ubuntu/.spotrun/venv/bin/python\n/home/ubuntu/.spotrun/venv/bin/pip" in log
    assert reasons(ledger) == [["succeeded"]]
    assert log_tail(ledger.store, keys.trial_log("0001", 1), 9) == "42"


def test_the_guest_powers_off_at_its_stop_time_with_no_connection_and_no_runcmd(tmp_path):
    stuck = "systemd.mask=cloud-final.service"
    with booted(tmp_path, KeyPair.generate(), time.time(), stuck) as guest:
        guest.wait_for_power_off("its share of the budget is spent")


def test_a_trial_that_uses_all_the_memory_fails_alone(tmp_path, bundle, sandbox):
    ledger, assignment = new_sweep(bundle, Job(HOG_AND_NEIGHBOUR), trials=3)
    with booted(tmp_path / "guest", bundle.client_key, time.time() + 3600) as guest:
        wait_for(lambda: "status: done" in guest.run("cloud-init status --wait"), TIMEOUT_S)
        assert int(guest.run("cat /sys/fs/cgroup/user.slice/memory.max")) < 768 * 2**20
        tunnel = guest.connect_to_sandbox()
        ship(guest.host, bundle, replace(assignment, slots=[[], []]), TIMEOUT_S, threading.Event())
        guest.note("the agent has reached the bucket")
        wait_for(lambda: ledger.store.read(keys.end("0001", 1)), TIMEOUT_S)
        guest.note("the greedy trial has ended")
        guest.wait_for_power_off("the agent has exited")
        tunnel.kill()
        tunnel.communicate()
    assert reasons(ledger) == [["failed"], ["succeeded"], ["succeeded"]]
    assert "when memory ran out" in ledger.history.attempt("0001", 1).warnings[0]


def test_a_watchdog_that_hangs_powers_off_too(tmp_path):
    with booted(tmp_path, KeyPair.generate(), time.time() + 3600) as guest:
        wait_for(lambda: "status: done" in guest.run("cloud-init status --wait"), TIMEOUT_S)
        guest.run("mkdir .spotrun; mkfifo .spotrun/stop-at")  # which it waits to read, for ever
        guest.note("the watchdog hangs")
        assert guest.qemu.wait(TIMEOUT_S) == 0
        guest.note("powered off")
    assert "start operation timed out" in (tmp_path / "console").read_text(errors="replace")


def test_the_watchdog_outlives_a_crash(tmp_path):
    with booted(tmp_path, KeyPair.generate(), time.time() + 3600) as guest:
        wait_for(lambda: "status: done" in guest.run("cloud-init status --wait"), TIMEOUT_S)
        first = guest.run("cat /proc/sys/kernel/random/boot_id")
        # As in a crash. An orderly reboot can catch the watchdog running, which powers off.
        guest.run("sync; sudo systemd-run --on-active=2 systemctl reboot -ff")
        wait_for(
            lambda: guest.run("cat /proc/sys/kernel/random/boot_id") not in (first, ""), TIMEOUT_S
        )
        guest.note("rebooted, with the same host key")
        guest.run("mkdir .spotrun; touch .spotrun/exited")
        guest.wait_for_power_off("the agent has exited")
