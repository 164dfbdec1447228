"""The docs against the product."""

import dataclasses
import re

import pytest
from helpers import ROOT, cli, project

import spotrun
from spotrun.spec.model import Fleet, Metric, Spec, TrialNeeds

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_example_specs_plan(page, tmp_path):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [each.lower().replace(" ", "-") for each in headings]
    for example in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        if re.search(r"^(learn_)?from:", example, re.MULTILINE):
            continue  # test_walk_through.py runs these, after the sweeps that they name.
        assert spotrun.plan(project(tmp_path, example)).trial_count > 1


def test_the_documented_keys_match_the_spec_model():
    sections = {"trial": TrialNeeds, "fleet": Fleet, "metric": Metric}
    keys = {f"{name}.{key}" for name, model in sections.items() for key in model.model_fields}
    table = (ROOT / "docs/spec.md").read_text().partition("## Parameters")[0]
    listed = set(re.findall(r"^\| `([\w.]+)`", table, re.MULTILINE))
    assert listed == keys | (set(Spec.written_keys()) - sections.keys())


def test_every_command_and_public_name_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    commands = re.findall(
        r"^  (\w+) ", cli("--help").stdout.partition("Commands:")[2], re.MULTILINE
    )
    assert "submit" in commands
    public = [getattr(spotrun, name) for name in spotrun.__all__]
    fields = [f.name for c in public if dataclasses.is_dataclass(c) for f in dataclasses.fields(c)]
    for name in [*commands, *spotrun.__all__, *fields]:
        assert re.search(rf"`{name}\b", page), name


def test_the_version_flag_prints_the_package_version():
    assert cli("--version").stdout == f"spotrun {spotrun.__version__}\n"
