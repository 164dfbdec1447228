"""Installed copies, outside the checkout. Their dependencies are borrowed, so no index is asked."""

import json
import shutil
import site
import subprocess
import sys
import venv

import pytest
from helpers import ROOT, commit_all, write

PIP = ["-m", "pip", "--disable-pip-version-check", "--quiet"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_sweep(tmp_path, own_sandbox, source):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        run(sys.executable, *PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone)
        [package] = tmp_path.glob("*.whl")
    else:
        commit_all(clone)
        package = f"git+file://{clone}"
    venv.create(tmp_path / "venv", symlinks=True)
    python, spotrun = tmp_path / "venv/bin/python", tmp_path / "venv/bin/spotrun"
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    # A plain path, so the checkout's own editable install is not followed.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(python, *PIP, "install", *OFFLINE, "--ignore-installed", package)
    shutil.rmtree(clone)

    folder = write(
        tmp_path / "elsewhere", {"train.py": "import sys; print('val_acc=' + sys.argv[2])"}
    )
    location = run(python, "-c", "import spotrun; print(spotrun.__file__)", cwd=folder)
    assert location.startswith(str(packages))
    run(spotrun, "init", cwd=folder)
    remote = ["--remote"] * (source == "wheel")  # which ships the installed copy on
    sweep = json.loads(
        run(spotrun, "submit", "sweep.yaml", "--sandbox", "--json", *remote, cwd=folder)
    )
    assert [trial["metrics"]["val_acc"] for trial in sweep["trials"]] == [0.001, 0.003, 0.01]
    options = ["--gpu-hours", "100", "--machine", "digits-devbox", "--json"]
    assert json.loads(run(spotrun, "compare", *options, cwd=folder))["price_usd"] == 15_000
