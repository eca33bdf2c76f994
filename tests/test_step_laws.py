"""The law of one step from a fixed plan, under a surcharge, a rule, a tilt and annealing."""

import random

import networkx as nx
import numpy as np
import pytest
from helpers import graph_study, grid
from oracles import canonical, recom_step, same_law, surcharged_step

from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.sampler.chain import Checkpoint, take_steps
from manymaps.sampler.core.budget import new_budget
from manymaps.sampler.core.streams import stream_key
from manymaps.study.reading import read_study

AGREE, DIFFER = 1e-3, 1e-9
STEPS = 4000
# On a grid of 3 by 4, with 7 cut edges. Districts may have from 2 to 6 units.
START, BOUNDS = (0, 0, 0, 1, 2, 2, 0, 1, 2, 2, 1, 1), (2, 6)
REGIONS = {"county": "aabbaabbcccb", "city": "xxxyxyyyxxyy"}
GRAPH = grid(3, 4)
for column, labels in {**REGIONS, "start": START}.items():
    nx.set_node_attributes(GRAPH, dict(enumerate(labels)), column)


def cut_edges(plan):
    return sum(plan[a] != plan[b] for a, b in GRAPH.edges)


def our_steps(folder, table="ensembles", **settings):
    """Independent steps from START, by the method that a study's table describes."""
    settings |= {"districts": 3, "tolerance": 0.5, "start": "start"}
    study = graph_study(GRAPH, folder, {"plans": {"start": "start"}}, **settings)
    work = prepare_study(read_study({"states": study["states"], table: study["ensembles"]}))
    (setup,) = work.searches or [job.setup for job in work.jobs]
    order = np.argsort(setup.state.graph.unit.astype(int))
    start = Checkpoint(setup.spec.start(0).assignment)
    if table == "searches":
        plans = (setup.spec.advance(i, start, 1).checkpoint.assignment for i in range(STEPS))
    else:
        plans = (
            take_steps(
                setup.spec.method, start, stream_key(i), new_budget(0, 1, 0, 10**9)
            ).plan.district
            for i in range(STEPS)
        )
    return [canonical(plan[order].tolist()) for plan in plans]


@pytest.fixture(scope="module")
def proposals():
    """The oracle's plain ReCom steps from START."""
    rng = random.Random(1)
    return [recom_step(GRAPH, START, *BOUNDS, rng, lambda edge: 1) for _ in range(3 * STEPS)]


def test_a_uniform_cut_prefers_the_greatest_surcharge(tmp_path):
    amounts, rng = {"county": 0.5, "city": 0.3}, random.Random(1)

    def oracle(amounts, prefers=True):
        def surcharge(edge):
            return sum(amounts[k] for k in REGIONS if REGIONS[k][edge[0]] != REGIONS[k][edge[1]])

        return [surcharged_step(GRAPH, START, *BOUNDS, rng, surcharge, prefers) for _ in ours]

    ours = our_steps(tmp_path, surcharge=amounts)
    assert same_law(ours, oracle(amounts)) > AGREE
    assert same_law(ours, oracle(amounts, prefers=False)) < DIFFER
    # The same preference among cuts, on other trees.
    assert same_law(ours, oracle({"county": 0.05, "city": 0.03})) < DIFFER


def test_retry_draws_the_whole_step_again_and_stay_repeats_the_plan(tmp_path, proposals):
    # Only one pair of districts can break the rule, so a retry that kept its pair would differ.
    laws = {
        "retry": [plan for plan in proposals if plan[2] != plan[3]],
        "stay": [plan if plan[2] != plan[3] else START for plan in proposals],
    }
    for invalid, other in (("retry", "stay"), ("stay", "retry")):
        ours = our_steps(tmp_path, rules={"apart": [2, 3]}, invalid=invalid)
        assert same_law(ours, laws[invalid]) > AGREE
        assert same_law(ours, laws[other]) < DIFFER


@pytest.mark.parametrize(
    ("direction", "chance", "wrong_chance"),
    [("minimize", 0, 0.3), ("minimize", 0.3, 0.7), ("maximize", 0.3, 0.7), ("minimize", 1, 0.5)],
)
def test_a_tilted_run_takes_a_worse_plan_by_the_given_chance(
    tmp_path, proposals, direction, chance, wrong_chance
):
    sign, rng = (1 if direction == "minimize" else -1), random.Random(2)
    worse = {plan for plan in set(proposals) if sign * (cut_edges(plan) - cut_edges(START)) > 0}

    def oracle(chance):
        return [START if plan in worse and rng.random() >= chance else plan for plan in proposals]

    goal = {direction: "cut_edges", "strategy": "tilted", "accept_worse": chance}
    ours = our_steps(tmp_path, "searches", **goal)
    assert same_law(ours, oracle(chance)) > AGREE
    assert same_law(ours, oracle(wrong_chance)) < DIFFER
    assert worse.isdisjoint(ours) == (chance == 0)


def test_annealing_takes_a_worse_plan_by_how_much_worse_it_is(tmp_path, proposals):
    rng = random.Random(3)

    def oracle(temperature):
        falls = np.array([cut_edges(plan) - cut_edges(START) for plan in proposals])
        chances = zip(proposals, np.exp(-falls / temperature), strict=True)
        return [plan if rng.random() < chance else START for plan, chance in chances]

    ours = our_steps(
        tmp_path, "searches", minimize="cut_edges", strategy="annealing", temperature=2
    )
    assert same_law(ours, oracle(2)) > AGREE
    assert same_law(ours, oracle(0.7)) < DIFFER
