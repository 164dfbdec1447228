"""Whether a machine's Docker can run trials, judged by what `docker info` prints there."""

import re
import subprocess

# It is run with its errors in its output. Some versions succeed when no engine answers.
DOCKER_INFO = [
    "docker",
    "info",
    "--format",
    "version={{.ServerVersion}} {{.OperatingSystem}} {{.SecurityOptions}} {{.ServerErrors}}",
]
ANSWER_S = 40


def engine_problem_here() -> str | None:
    try:
        done = subprocess.run(DOCKER_INFO, capture_output=True, text=True, timeout=ANSWER_S)
    except (OSError, subprocess.TimeoutExpired):
        return engine_problem("")
    return engine_problem(done.stdout + done.stderr)


def engine_problem(printed: str) -> str | None:
    """Returns what is wrong and its fix, as a clause about the machine."""
    if "permission denied" in printed.lower():
        return (
            "you may not use its Docker. Run `sudo usermod -aG docker $USER` there, and log in "
            "again"
        )
    if re.search("Docker Desktop|name=rootless|podman", printed, re.IGNORECASE):
        return (
            "`container` needs Docker Engine on Linux, and not Docker Desktop, rootless Docker or "
            "Podman. Install that, or leave out `container`"
        )
    if re.search(r"version=\d", printed):
        return None
    if "daemon" in printed or "docker API" in printed:
        return "its Docker is not running. Run `sudo systemctl start docker` there"
    return "it has no working Docker, which `container` needs. Install Docker Engine there"
