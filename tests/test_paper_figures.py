"""The papers' figures show what the views hold."""

import numpy as np
import pandas as pd
import pytest
from helpers import graph_study, grid, run

from manymaps import InputError
from manymaps.analysis import compactness_figures as compactness
from manymaps.analysis.figures import charts
from manymaps.analysis.nesting_figures import ranked_shares_side_by_side, seats_side_by_side

ODD = "it's $x^$"  # neither SQL nor mathematics
RECOM = [f"e-{districts}-{weights}" for districts in (4, 12) for weights in ("standard", ODD)]


@pytest.fixture(scope="module")
def results(synthetic_file, tmp_path_factory):
    state = {"file": str(synthetic_file), "id": "precinct", "population": "population"}
    state |= {"county": "county", "plans": {"enacted": "enacted"}}
    state["elections"] = {"E": {"blue": "blue", "gold": "gold"}}
    chain = {"state": "S", "chains": 2, "steps": 200, "seed": 1}
    recom = chain | {"districts": 12, "tolerance": 0.1}
    weights = ["standard", {"name": ODD, "sql": "length"}]
    study = {
        "states": {"S": state},
        "searches": {"house": recom | {"minimize": "cut_edges"}},
        "ensembles": {
            "e": recom | {"districts": [4, 12], "weights": weights},
            "again": recom,
            "nested": chain | {"method": "swap", "nest": 3, "base": "house"},
        },
    }
    return run(study, tmp_path_factory.mktemp("papers"))


def key(figure):
    charts.png(figure, dpi=30)  # drawing is what parses the labels
    return [text.get_text().replace("\\", "") for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(
    ("draw", "scores"),
    [
        (compactness.compactness_densities, compactness.COMPACTNESS),
        (compactness.cut_edge_densities, compactness.CUT_EDGE_MEANS),
    ],
)
def test_each_curve_is_its_own_score_chamber_and_weights(results, draw, scores):
    figure, plans = draw(results, RECOM), results.sql("FROM plans").groupby("ensemble")
    assert key(figure) == ["standard", ODD]
    for score, row in zip(scores, np.reshape(figure.axes, (-1, 2)), strict=True):
        for districts, axes in zip((4, 12), row, strict=True):
            assert [line.get_color() for line in axes.lines] == list(charts.COLOURS[:2])
            for line in axes.lines:
                values = plans.get_group(f"e-{districts}-{line.get_gid()}")[score]
                x, y = line.get_data()
                assert np.average(x, weights=y) == pytest.approx(
                    values.mean(), abs=values.std() / 5
                )


def test_ensembles_that_share_their_weights_go_by_name(results):
    assert set(key(compactness.cut_edge_densities(results))) == set(results.names())
    assert len(compactness.compactness_densities(results, RECOM[:2]).axes) == 6


@pytest.mark.parametrize("view", ["plans", "districts"])
def test_a_scatter_shows_a_subsample_and_the_correlation_of_all(results, view, monkeypatch):
    monkeypatch.setattr(compactness, "SCATTER_POINTS", 20)
    figure = compactness.polsby_popper_scatter(results, RECOM, by_district=view == "districts")
    charts.png(figure, dpi=30)
    for name, axes in zip(RECOM, figure.axes, strict=True):
        query = f"SELECT polsby_popper, conformal_polsby_popper FROM {view} WHERE ensemble = ?"
        rows, points = results.sql(query, [name]).to_numpy(), axes.lines[0].get_xydata()
        assert f"r = {np.corrcoef(rows.T)[0, 1]:.2f}" in axes.get_title("left")
        assert 0 < len(points) <= 24
        assert set(map(tuple, points)) <= set(map(tuple, rows))


def test_a_chord_is_no_longer_than_its_border(results):
    (axes,) = compactness.conformal_perimeter_scatter(results, ["nested"]).axes
    linear, conformal = axes.lines[0].get_data()
    assert len(linear) == 400
    assert (linear < conformal).all()


def test_a_graph_without_lengths_shows_what_it_has(tmp_path):
    study = graph_study(grid(4, 4), tmp_path, districts=[2, 4], tolerance=0.0, steps=20)
    results = run(study, tmp_path / "out")
    drawn = {
        each.get_xlabel() for each in compactness.compactness_densities(results).axes if each.lines
    }
    assert drawn == {"Cut edges"}
    for draw in (compactness.cut_edge_densities, compactness.polsby_popper_scatter):
        with pytest.raises(InputError, match="no plan of"):
            draw(results)


def test_seats_side_by_side(results):
    names = ["nested", f"e-4-{ODD}"]
    exact = pd.DataFrame({"election": ["E", "E", "F"], "seats": [1, 2, 2]})
    exact["plans"] = [3 * 2**70, 2**70, 1]
    figure = seats_side_by_side(results, names, "E", "enacted", exact, log=True)
    (axes,) = figure.axes
    named = results.sql("FROM named_outcomes").set_index("plan")["seats"]
    assert key(figure)[:2] == [f"nested (House: {named['house']} of 12)", names[1]]
    for name, bars in zip(names, axes.containers, strict=True):
        seats = results.sql("FROM outcomes WHERE ensemble = ?", [name])["seats"]
        drawn = {round(bar.get_center()[0]): bar.get_height() for bar in bars}
        assert drawn == pytest.approx(seats.value_counts(normalize=True).to_dict())
    dots, enacted = axes.lines
    assert dots.get_xydata().tolist() == [[1, 0.75], [2, 0.25]]
    assert enacted.get_xdata()[0] == named["enacted"]


def test_ranked_shares_side_by_side(results):
    names = ["nested", "e-4-standard"]
    (axes,) = ranked_shares_side_by_side(results, names, "E").axes
    query = """SELECT list_sort(list(blue / (blue + gold))) AS shares
               FROM districts WHERE ensemble = ? GROUP BY chain, step"""
    for name, medians in zip(names, axes.collections[2::3], strict=True):
        shares = np.stack(results.sql(query, [name])["shares"])
        expected = np.quantile(shares, 0.5, axis=0, method="inverted_cdf")
        assert [each[0, 1] for each in medians.get_segments()] == pytest.approx(expected)


@pytest.mark.parametrize("draw", [seats_side_by_side, ranked_shares_side_by_side])
def test_only_like_goes_beside_like(results, draw):
    with pytest.raises(InputError, match="do not count the same seats"):
        draw(results, ["nested", "again"], "E")
    with pytest.raises(InputError, match='no election "F"'):
        draw(results, ["nested"], "F")
