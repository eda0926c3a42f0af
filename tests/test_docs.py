"""The generated pages are current."""

import runpy

from support import ROOT

import socialrec_spark
from socialrec_spark.cli.settings_help import settings_page


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == runpy.run_path(str(ROOT / "scripts/api_reference.py"))["page"]()


def test_every_public_name_has_a_docstring():
    assert [name for name in socialrec_spark.__all__ if not getattr(socialrec_spark, name).__doc__] == []
