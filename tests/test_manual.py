"""The manual says what the product does."""

import re
import runpy

import pytest
import toy_sampler
from helpers import ROOT

from manymaps.sampler.methods import METHODS
from manymaps.study.tables import keys_of


def tool(name):
    return runpy.run_path(str(ROOT / f"docs/tools/{name}.py"))


def without_times(page):
    return re.sub(r"(?m)^(\w+ +complete .*?) +[\d.]+$", r"\1", page)


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    tutorial = tool("tutorial")
    page = tutorial["PAGE"].read_text("utf-8")
    followed = tutorial["follow"](re.sub(r"(?s)```text\n.*?```", "```text\n```", page), tmp_path)
    assert without_times(followed) == without_times(page), "`make tutorial` renews the page"
    for name in [*tutorial["PICTURE"].findall(page), "out/report.html"]:
        assert (tmp_path / name).stat().st_size

    # What its prose claims.
    verdicts = re.findall(r'Ensemble "congress" has (not )?converged', followed)
    assert verdicts == ["", ""]
    row = re.search(r"seats governor +(\d+) .* ([\d.]+)% ± [\d.]+%\n", followed)
    assert (int(row[1]), float(row[2])) == (4, pytest.approx(80, abs=5))
    shape, seats, _ = map(
        float, re.findall(r"(?m)(?: +\d+){3} +([\d.]+)(?: +[\d.]+){2}$", followed)[-3:]
    )
    assert shape < 0.01
    assert seats > 0.1


def test_the_reference_has_every_key_of_every_method(tmp_path):
    tool("reference")["write_reference"](tmp_path)
    page = (tmp_path / "keys.md").read_text("utf-8")
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", page))
    for method in METHODS:
        assert {*keys_of(method, False), *keys_of(method, True)} <= listed
    assert {"population", "prefix", "max_cut_edges", "at_least", "sql"} <= listed
    assert toy_sampler.Flip.description in page
    assert "| `stride` | `1` | How far the scan moves on after each step. |" in page
