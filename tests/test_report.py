import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import shapely
from exhibits import HOSTILE, by_chain, hostile_study, nested_study, small_study
from helpers import cli, fingerprint, graph_study, grid, run

import manymaps
from manymaps.analysis import figures
from manymaps.orchestration.tracking.dashboard import summarise
from manymaps.store.records import read_ledger, write_ledger

# Frames the report, and says what the browser made of it.
PROBE = """<!DOCTYPE html><iframe src="report.html" width="800" height="600"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = what => [...page.querySelectorAll(what)];
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    scripts: all("script").length,
    images: all("img").map(image => image.naturalWidth),
    addresses: all("[src], [href]").map(e => e.getAttribute("src") ?? e.getAttribute("href"))
      .filter(to => !to.startsWith("data:") && !page.getElementById(to.slice(1))),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};</script>"""


@pytest.fixture
def results(synthetic_file):
    return small_study(synthetic_file)


def text_of(path):
    return html.unescape(re.sub(r"<[^>]*>", "", Path(path).read_text("utf-8")))


def chromium(folder, *arguments):
    if (program := shutil.which("chromium")) is None:
        pytest.skip("no chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [program, *flags, f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_in_a_browser_it_stands_alone_prints_and_keeps_names_as_text(synthetic_file, tmp_path):
    results = hostile_study(synthetic_file)
    shutil.copy(results.report(shares=[f"{HOSTILE[0]}/{HOSTILE[1]}"]), tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    page = chromium(
        tmp_path, "--allow-file-access-from-files", "--dump-dom", (tmp_path / "probe.html").as_uri()
    )
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.S)[1]))
    assert (seen["scripts"], seen["addresses"], seen["overflow"]) == (0, [], 0)
    # Four plans' maps, the densities, mean seats, three shares, two histograms, sampled maps,
    # and three checks.
    assert len(seen["images"]) == 15 and all(seen["images"])
    assert f"Districting plans for {HOSTILE[0]}" in seen["text"]
    assert all(f'Plan "{name}"' in seen["text"] for name in HOSTILE)
    assert f"Seats ({HOSTILE[2]})" in seen["text"]

    pdf = tmp_path / "report.pdf"
    chromium(tmp_path, f"--print-to-pdf={pdf}", (tmp_path / "report.html").as_uri())
    assert 5 < len(re.findall(rb"/Type /Page\b", pdf.read_bytes())) < 30


def test_it_says_what_compare_and_diagnose_say(results, synthetic_file):
    text = text_of(results.report(ensemble="short"))
    for row in (
        results.compare("enacted", "short").query("score in ['seats', 'cut_edges']").itertuples()
    ):
        assert row.finding in text
    assert str(results.diagnoses("short")[0].verdict) in text and "do not rely" in text
    assert "No plan of 450 was as extreme" in text and 'Ensemble "long"' not in text
    assert hashlib.sha256(synthetic_file.read_bytes()).hexdigest() in text
    assert f"numba {results.manifest.versions['numba']}" in text


def test_its_methods_are_enough_to_draw_the_same_plans(tmp_path):
    study = graph_study(grid(4, 4), tmp_path, districts=4, tolerance=0.0, chains=2, steps=30)
    del study["ensembles"]["e"]["seed"]
    first = run(study, tmp_path / "first")
    done = cli("report", first.out)
    assert done.stdout == f"{first.out}/report.html\n"
    page, text = Path(done.stdout.strip()).read_text("utf-8"), text_of(done.stdout.strip())
    assert "has no maps" in text and "Cut edges has a median of" in text
    again = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.S)[1]))
    again["ensembles"]["e"]["seed"] = int(re.search(r"\nseed(\d+)", text)[1])
    assert fingerprint(run(again, tmp_path / "again")) == fingerprint(first)


def test_an_ensemble_of_one_plan_or_none(study, tmp_path):
    study["ensembles"]["e"] |= {"chains": 1, "steps": 1}
    study["ensembles"]["failed"] = study["ensembles"]["e"] | {"tolerance": 0.05}
    results = run(study, tmp_path)
    record = results.manifest.ensemble("failed")
    ledger = read_ledger(results.out, record)
    write_ledger(
        results.out, record, ledger.model_copy(update={"chains": [[]], "status": "failed"})
    )
    text = text_of(results.report())
    assert "one chain has nothing to be checked against" in text
    assert "it has no plans yet" in text and "Its status is failed" in text
    assert not re.search(r"\bnan\b", text)


def test_the_figures_show_the_data(results):
    def marked(figure):
        (line,) = [each for each in figure.axes[0].lines if each.get_gid() == 'plan "enacted"']
        return line

    shares = results.sql("SELECT blue / (blue + gold) FROM named_districts ORDER BY 1").iloc[:, 0]
    boxes = figures.ranked_shares(results, "short", "Z", "enacted")
    assert marked(boxes).get_ydata().tolist() == shares.tolist()
    medians = [segment[0, 1] for segment in boxes.axes[0].collections[2].get_segments()]
    by_rank = [by_chain(results, "short", "ranked_share", "Z", rank) for rank in (1, 2, 3, 4)]
    assert medians == [np.sort(each, axis=None)[224] for each in by_rank]

    histogram = figures.seat_histogram(results, "long", "Z", ["enacted"])
    seats, counts = np.unique(by_chain(results, "long", "seats", "Z"), return_counts=True)
    bars = np.array([(bar.get_center()[0], bar.get_height()) for bar in histogram.axes[0].patches])
    np.testing.assert_allclose(bars.T, [seats, counts / 48_004], atol=1e-12)
    enacted = results.sql("SELECT seats FROM named_outcomes WHERE election = 'Z'").iloc[0, 0]
    assert marked(histogram).get_xdata()[0] == enacted

    densities = figures.score_densities(results, ["long", "short"], ["cut_edges", "polsby_popper"])
    for axes, score in zip(densities.axes, ["cut_edges", "polsby_popper"], strict=True):
        for line, ensemble in zip(axes.lines, ["long", "short"], strict=True):
            (x, y), values = line.get_data(), by_chain(results, ensemble, score)
            assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
            assert np.trapezoid(x * y, x) == pytest.approx(values.mean(), abs=0.05 * values.std())

    trace = figures.traces(results, "short", ["cut_edges"]).axes[0].lines[2]
    assert trace.get_ydata().tolist() == by_chain(results, "short", "cut_edges")[2].tolist()
    with pytest.raises(manymaps.InputError, match='Did you mean "cut_edges"'):
        figures.traces(results, "short", ["cut_edge"])


def test_maps_and_methods_of_nested_plans(synthetic_file):
    results = nested_study(synthetic_file)
    text = text_of(results.report(ensemble="swap"))
    assert "Swap. Each district" in text and "\nbasehouse" in text and "\ntolerance" not in text
    fills = figures.sampled_maps(results, "swap").axes[1].patches[1::2]
    rings = [patch.get_path().to_polygons() for patch in fills]
    areas = [sum(shapely.Polygon(ring).area for ring in district) for district in rings]
    query = "SELECT area FROM districts WHERE ensemble = 'swap' AND chain = 1 AND step = 4000"
    assert areas == pytest.approx(
        results.sql(query + " ORDER BY district")["area"].tolist(), rel=1e-3
    )


def test_a_map_puts_each_label_in_its_district(results, synthetic):
    projected = synthetic.to_crs(results.manifest.states["S"].projection)
    labels = figures.plan_map(results, "enacted").axes[0].texts
    assert len(labels) == 4
    for label in labels:
        inside = projected[shapely.contains_xy(projected.geometry, *label.get_position())]
        assert inside["enacted"].tolist() == [int(label.get_text())]


def test_districts_and_elections_without_votes(tmp_path):
    graph = grid(4, 4)
    for node in graph:
        graph.nodes[node].update(a=node * (node < 6), b=3 * (node < 6), x=0, y=0, rows=node // 4)
    elections = {"none": {"x": "x", "y": "y"}, "some": {"a": "a", "b": "b"}}
    state = {"elections": elections, "plans": {"rows": "rows"}}
    results = run(
        graph_study(graph, tmp_path, state, districts=4, tolerance=0.0, chains=4, steps=200),
        tmp_path / "out",
    )
    text = text_of(results.report())
    assert 'Plan "rows" has no mean_median (some).' in text and not re.search(r"\bnan\b", text)
    assert len(summarise(results, results.manifest.ensemble("e")).images) == 3
