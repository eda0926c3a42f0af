"""The generated pages are current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import socialrec_spark
from socialrec_spark.cli.settings_help import settings_page


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == runpy.run_path(str(ROOT / "scripts/api_reference.py"))["page"]()


def test_every_public_name_has_a_docstring():
    assert [name for name in socialrec_spark.__all__ if not getattr(socialrec_spark, name).__doc__] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", ["tutorial.md", "mllib.md"])
def test_the_code_of_a_guide_runs(spark, page, tmp_path, monkeypatch, capsys):
    """Python goes to one namespace, as in a notebook, and commands to a shell."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), {}
    for language, code in blocks:
        if language == "sh":
            subprocess.run(code, shell=True, check=True)
        else:
            exec(code.replace('"output/', f'"{tmp_path}/output/'), names)  # the JVM has a working folder of its own
    assert {"tutorial.md": "2027-01-05 5000", "mllib.md": "similar_item"}[page] in capsys.readouterr().out


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
