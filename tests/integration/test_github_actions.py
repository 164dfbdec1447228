"""The workflows of docs/ci.md, and what the commands do under GitHub Actions."""

import re
import shutil
import subprocess

import pytest
from helpers import ROOT, cli, project, write


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, from conda-forge")
def test_the_documented_workflows_pass_actionlint(tmp_path):
    page = (ROOT / "docs/ci.md").read_text()
    workflows = dict(re.findall(r"```yml\n# (\S+)\n(.*?)```", page, re.DOTALL))
    assert len(workflows) == 2
    folder = write(tmp_path, workflows)
    done = subprocess.run(["actionlint", *workflows], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_submit_and_resume_each_add_to_the_job_summary(tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    text = f"""
        command: test -e {tmp_path}/fixed && echo loss=${{n}}
        parameters: {{n: [7]}}
        metric: {{name: loss}}
        trial: {{gpus: 0, retries: 0}}
    """
    cli("submit", project(tmp_path / "code", text), "--local", status=1)
    assert "0 of 1 succeeded" in summary.read_text()
    (tmp_path / "fixed").touch()
    cli("resume", "--retry-failed", "--local")
    _, first, second = summary.read_text().split("### Sweep")
    assert "--retry-failed --local" in first
    assert "`loss=7" in second and "**Cost:**" in second
