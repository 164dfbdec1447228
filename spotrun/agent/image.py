"""What a freshly booted Deep Learning AMI is still busy with, and its scratch disk."""

import logging
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_BOOT_S = 120
_APT_S = 300
_APT_LOCKS = ["dpkg/lock-frontend", "dpkg/lock", "apt/lists/lock"]


def image_path(path: str) -> Path:
    """The sandbox's instances each have a folder for their root."""
    return Path(os.environ.get("SPOTRUN_IMAGE_ROOT", "/"), path)


def wait_for_boot() -> None:
    """Its services load the GPU's driver and mount the instance storage."""
    if image_path("run/cloud-init").is_dir():
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = ["systemctl", "is-system-running", "--wait"]
            subprocess.run(argv, capture_output=True, timeout=_BOOT_S)


def wait_for_apt(is_worth_it: Callable[[], bool]) -> None:
    """apt's own patience does not cover `apt-get update` or dpkg."""
    give_up_at = time.monotonic() + _APT_S
    if _apt_is_locked():
        logging.warning("Waiting for apt's lock, which another program holds.")
    while _apt_is_locked() and is_worth_it() and time.monotonic() < give_up_at:
        time.sleep(0.5)


def instance_storage() -> Path | None:
    disk = image_path("opt/dlami/nvme")
    # With no such disk the folder may still exist, on the root disk.
    return disk if os.path.ismount(disk) and os.access(disk, os.W_OK) else None


def _apt_is_locked() -> bool:
    # Only root may open the files, but anyone may see the kernel's list of locks.
    for name in _APT_LOCKS:
        with suppress(OSError):
            file = image_path(f"var/lib/{name}").stat()
            device = f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}"
            if f" {device}:{file.st_ino} " in Path("/proc/locks").read_text():
                return True
    return False
