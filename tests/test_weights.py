import networkx as nx
import numpy as np
import pytest
from helpers import grid

from manymaps import DualGraph, InputError
from manymaps.scoring.weights import edge_weights


@pytest.fixture(scope="module")
def graph():
    path = nx.Graph()
    path.add_node("a", population=10, area=1, county="X")
    path.add_node("b", population=30, area=9, county="X")
    path.add_node("c", population=60, area=1, county="Y")
    path.add_edge("a", "b", shared_perim=6, chord=4)
    path.add_edge("b", "c", shared_perim=5, chord=5)
    return DualGraph.from_networkx(path, county="county")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["standard"], [1, 1]),
        (["county"], [20, 1]),
        (["perimeter"], [6, 5]),
        (["slack"], [0.5, 0]),
        (["conformal-perimeter"], [12, 15]),
        (["conformal-linear"], [8, 15]),
        (["slack", None, 2], [2.5, 2]),
        (["mild", "1 + 4 * (NOT crosses_county)::int"], [5, 1]),
        (["scaled", "length / max(length) OVER (ORDER BY length DESC)"], [1, 5 / 6]),
    ],
)
def test_values(graph, arguments, expected):
    by_length = np.argsort(-graph.length)
    assert edge_weights(graph, *arguments)[by_length] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("5.5 - length", "negative on 1 edge: a–b"),
        ("1 / (slack - 1)", "not finite on 1 edge: b–c"),
        ("nullif(length, 5)", "NULL or not finite on 1 edge: b–c"),
        ("lenght", "not an SQL expression"),
        ("1; DROP VIEW edges", "not an SQL expression"),
        ("unnest([1, 2])", "cannot call unnest"),
        ("1 + random()", r"cannot call random.\n    1 \+ random\(\)\n        \^"),
        ("1 + hash(uuid()) % 7", "cannot call uuid"),
        ("epoch(now())", "cannot call epoch"),
        ("hash(current_date)", 'no column "current_date"'),
        ("len(range(4000000000))", "cannot call range"),
        ("(SELECT count(*) FROM range(100000000000000) t WHERE t.range % 7 = 3)", "subquery"),
        ("1 FROM range(100000000000000)", "one expression"),
        ("1" + " + 1" * 500, "nests more than"),
        ("1" + " " * 20_000, "the limit is"),
    ],
)
def test_bad_values_are_refused(graph, sql, message):
    with pytest.raises(InputError, match=message):
        edge_weights(graph, "mine", sql)


@pytest.mark.parametrize("file", ["number.csv", ".tmp/number.csv"])
def test_sql_cannot_read_files(graph, tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".tmp").mkdir()
    (tmp_path / file).write_text("n\n7\n")
    with pytest.raises(InputError, match="subquery"):
        edge_weights(graph, "mine", f"(SELECT n FROM read_csv('{file}'))")


@pytest.mark.parametrize(
    ("name", "lacking"),
    [("county", "counties"), ("perimeter", "lengths"), ("conformal-linear", "chords")],
)
def test_a_missing_measure_is_named(name, lacking):
    with pytest.raises(InputError, match=f"needs .*{lacking}"):
        edge_weights(DualGraph.from_networkx(grid(2, 2)), name)
