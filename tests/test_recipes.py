"""The manual's recipes run as printed, and measure what they say that they do."""

import re
import tomllib

import pandas as pd
from helpers import ROOT, run


def merged(study, added):
    """The study with a recipe's keys added. No recipe may replace a value."""
    return study | {
        key: merged(study[key], value) if key in study else value for key, value in added.items()
    }


def test_the_recipes(tmp_path, monkeypatch):
    page, study, made = (ROOT / "docs/recipes.md").read_text("utf-8"), {}, {}
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], made)
    for block in re.findall(r"(?s)```toml\n(.*?)```", page):
        study = merged(study, tomllib.loads(block))
    results, units = run(study, "out", tracking=False), made["precincts"].set_index("precinct")
    homes = re.findall(r"synthetic-\d+", page)
    assert units["county"].nunique() == 40

    scores = results.sql("FROM plans WHERE step = 1000").set_index(["ensemble", "chain"])
    for key, rows in results.sql("FROM assignments WHERE step = 1000").groupby(scores.index.names):
        plan = rows.set_index("unit")["district"]
        sums = units.select_dtypes("number").groupby(plan).sum()
        minority = sums.minority / sums.population
        now, before = sums.blue > sums.gold, sums.blue_before > sums.gold_before
        share = (sums.blue + sums.blue_before) / (sums.blue + sums.blue_before + 2 * sums.gold)
        met = plan.groupby(units["county"]).nunique()
        expected = {
            "coalition": (minority > 0.5).sum(),
            "effective": ((minority >= 0.4) & now & before).sum(),
            "paired": plan[homes].duplicated(keep=False).sum(),
            "open_seats": 8 - plan[homes].nunique(),
            "close": share.between(0.45, 0.55).sum(),
            "swing": (now != before).sum(),
            "mean_margin": (2 * share - 1).abs().mean(),
        }
        found = scores.loc[key, list(expected)]
        pd.testing.assert_series_equal(found, pd.Series(expected), check_names=False)
        if key[0] == "counties":
            assert (met > 1).sum() <= 16 and met.max() <= 3
            assert scores.loc[key, "split_twice"] == (met == 3).sum() <= 2

    most = results.sql("SELECT ensemble, max(COLUMNS(* EXCLUDE ensemble)) FROM plans GROUP BY ALL")
    most, best = (
        most.set_index("ensemble"),
        results.sql("FROM searches").set_index("search")["best"],
    )
    assert most.loc["unpaired", "paired"] == 0 < most.loc["neutral", "paired"]
    assert best["most_effective"] >= most.loc["neutral", "effective"] > 0
    assert best["least_change"] > most.loc["neutral", "core_retention"]
