"""A virtual machine that stands in for an instance, from the folder that GUEST names.

build_guest.sh fills that folder. The guest has no network but a forward from a loopback port to
its SSH, so a power-off is the guest's alone.
"""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import free_port, write

from spotrun.aws.user_data import user_data
from spotrun.ship.keys import KeyPair
from spotrun.ship.openssh import Host

GUEST = Path(os.environ.get("GUEST", ""))
TIMEOUT_S = 900

needs_guest = pytest.mark.skipif("GUEST" not in os.environ, reason="GUEST names no built guest")


class Guest:
    def __init__(self, folder, client_key, stop_at):
        host_key = KeyPair.generate()
        self.folder = folder
        self.host = Host("127.0.0.1", free_port(), "ubuntu", host_key.public)
        self.started_at = time.monotonic()
        files = {"key": client_key.private, "meta-data": "instance-id: guest"}
        files["known"] = f"[127.0.0.1]:{self.host.port} {host_key.public}"
        (write(folder, files) / "key").chmod(0o600)
        text = user_data(host_key.private, host_key.public, client_key.public, stop_at)
        (folder / "user-data").write_text(text)
        seed = ["genisoimage", "-quiet", "-o", "seed.iso", "-V", "cidata", "-R", "-J"]
        subprocess.run([*seed, "user-data", "meta-data"], cwd=folder, check=True)

    def ssh(self, *words, stdin=None):
        options = ["UserKnownHostsFile=known", "StrictHostKeyChecking=yes", "BatchMode=yes"]
        options += ["LogLevel=QUIET", "ServerAliveInterval=20", "ConnectTimeout=60"]
        argv = ["ssh", "-F", os.devnull, "-i", "key", "-p", str(self.host.port), "-l", "ubuntu"]
        argv += [*(f"-o{each}" for each in options), "127.0.0.1", *words]
        return subprocess.Popen(
            argv, cwd=self.folder, stdin=stdin, stdout=subprocess.PIPE, text=True
        )

    def run(self, line):
        return self.ssh(line).communicate()[0].strip()

    def connect_to_sandbox(self):
        """Its S3 reaches the guest through a tunnel, at the same address."""
        names = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
        settings = " ".join(f"{name}={os.environ[name]}" for name in names)
        self.run(f"printf '%s\\n' {settings} | sudo tee -a /etc/environment")
        port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
        tunnel = self.ssh("-R", f"{port}:127.0.0.1:{port}", "echo up; sleep 3600")
        assert tunnel.stdout.readline() == "up\n"
        return tunnel

    def note(self, event):
        print(f"{time.monotonic() - self.started_at:4.0f} s  {event}", flush=True)

    def wait_for_power_off(self, why):
        assert self.qemu.wait(TIMEOUT_S) == 0
        console = (self.folder / "console").read_text(errors="replace")
        assert f"spotrun: ending this instance: {why}" in console
        assert "reboot: Power down" in console
        self.note(f"powered off: {why}")


@contextmanager
def booted(folder, client_key, stop_at, more=""):
    guest = Guest(folder, client_key, stop_at)
    options = f"root=/dev/vda console=ttyS0 systemd.journald.forward_to_console=1 {more}"
    argv = [
        *["qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-display", "none", "-snapshot"],
        *["-kernel", GUEST / "vmlinuz", "-initrd", GUEST / "initrd.img", "-append", options],
        *["-drive", f"file={GUEST}/disk.img,format=raw,if=virtio", "-serial", "file:console"],
        *["-drive", "file=seed.iso,format=raw,if=virtio,readonly=on"],
        *["-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{guest.host.port}-:22"],
    ]
    guest.qemu = subprocess.Popen(argv, cwd=folder, stdin=subprocess.DEVNULL)
    try:
        yield guest
    finally:
        guest.qemu.kill()
        guest.qemu.wait()
