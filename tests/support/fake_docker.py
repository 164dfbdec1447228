"""Stands in for `docker`: it notes each command, and runs a container as a plain process.

`StandIn` installs it. The registry has every image whose name lacks "wrong". What root would do
to an image is skipped, since it would be done to this machine.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

WORKING = "version=28.2.2 Ubuntu 24.04 [name=apparmor] []"


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        for name in ("bin", "containers", "images"):
            (folder / name).mkdir(parents=True)
        line = f'#!/bin/sh\nexec {sys.executable} -I -S {__file__} {folder} "$@"\n'
        (self.bin / "docker").write_text(line)
        (self.bin / "docker").chmod(0o755)
        (folder / "calls").touch()

    def answer(self, verb, text, status=1):
        """Makes each later command with this verb print `text` and end with `status`."""
        (self.folder / verb).write_text(json.dumps([text, status]))

    @property
    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    @property
    def left(self):
        """The containers, and the images that spotrun has made."""
        return [each.name for each in self.folder.glob("*/spotrun-*")]


def option(words, name):
    return [each.partition("=")[2] for each in words if each.startswith(f"--{name}=")]


def kill(name):
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"SPOTRUN_CONTAINER={name}".encode() in environ.read_bytes().split(b"\0"):
                os.kill(int(environ.parent.name), signal.SIGKILL)


def start(words):
    entry = max(n for n, word in enumerate(words) if word.startswith("trap exit TERM"))
    env = dict(each.split("=", 1) for each in option(words[:entry], "env"))
    os.chdir(option(words, "workdir")[0])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    child = os.posix_spawn("/bin/bash", ["bash", "-c", *words[entry:]], env, setsid=True)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def main(folder, words):
    with (folder / "calls").open("a") as calls:
        calls.write(json.dumps(words) + "\n")
    verb, *words = words[2:] if words[0] == "--config" else words
    last = words[-1].replace("/", "_")
    container, image = folder / "containers" / last, folder / "images" / last
    if (folder / verb).exists():
        text, status = json.loads((folder / verb).read_text())
        print(text)
        return status
    if verb == "info":
        print(WORKING)
    elif verb == "login":
        (folder / "password").write_text(sys.stdin.read())
    elif verb == "pull" and "wrong" in words[-1]:
        return f"Error response from daemon: manifest for {words[-1]} not found: manifest unknown"
    elif verb in ("pull", "commit"):
        image.touch()
    elif verb == "image":
        print(json.dumps([f"PATH={Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH=/lib"]))
        return int(not image.exists())
    elif verb == "create":
        (folder / "containers" / option(words, "name")[0]).write_text(json.dumps(words))
    elif verb == "start":
        return start(json.loads(container.read_text()))
    elif verb == "ps":
        for each in (folder / "containers").glob(f"{words[-1].removeprefix('name=')}*"):
            print(each.name)
    elif verb in ("kill", "rm"):
        kill(words[-1])
    if verb in ("rm", "rmi"):
        (container if verb == "rm" else image).unlink(missing_ok=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
