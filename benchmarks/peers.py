"""The other tools' rates, per CPU second, without their start-up."""

import json
import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gerrychain
import networkx as nx
from gerrychain.constraints import contiguous
from gerrychain.proposals import ReCom
from timing import call_cost, process_cost, scratch


def gerrychain_rate(graph_file: Path, start: str, tolerance: float, seconds: float = 3) -> float:
    graph = gerrychain.Graph.from_json(str(graph_file))
    plan = gerrychain.Partition(graph, start, {"pop": gerrychain.updaters.Tally("pop")})
    proposal = ReCom.cut_edges_mst(
        "pop", sum(plan["pop"].values()) / len(plan), tolerance, allow_pair_reselection=True
    )
    return _chain_rate(plan, proposal, [], seconds)


def gerrychain_swap_rate(graph_file: Path, start: str) -> float:
    plan = gerrychain.Partition(gerrychain.Graph.from_json(str(graph_file)), start)
    nodes, rng = list(plan.graph.node_indices), random.Random(1)

    def swap(plan: Any, **_: Any) -> Any:
        u, v = rng.choices(nodes, k=2)
        return plan.flip({u: plan.assignment[v], v: plan.assignment[u]})

    return _chain_rate(plan, swap, [contiguous], 3)


def _chain_rate(plan: Any, proposal: Callable[..., Any], rules: list[Any], seconds: float) -> float:
    chain = gerrychain.MarkovChain(
        proposal, rules, gerrychain.accept.always_accept, plan, 10**9, rng=1
    )
    began = time.process_time()
    for steps, _ in enumerate(chain):
        if (spent := time.process_time() - began) > seconds:
            return steps / spent
    raise AssertionError


class Frcw(NamedTuple):
    binary: Path
    writer: str

    def rate(
        self,
        graph: Path,
        start: str,
        tolerance: float,
        steps: int,
        variant: str = "cut-edges-rmst",
        *more: str,
    ) -> float:
        """On one core, where its threads cost it least."""

        def cpu(steps: int) -> float:
            command = [
                self.binary,
                "--graph-json",
                graph,
                "--assignment-col",
                start,
                "--tol",
                tolerance,
            ]
            command += ["--pop-col", "pop", "--rng-seed", 1, "--n-threads", 1, "--variant", variant]
            command += ["--n-steps", steps, "--writer", self.writer, *more]
            command += [] if "--batch-size" in more else ["--batch-size", 1]
            core = {min(os.sched_getaffinity(0))}
            return process_cost(command, preexec_fn=lambda: os.sched_setaffinity(0, core)).cpu

        return steps / (cpu(steps) - cpu(1))


def gerrytools_rate(graph_file: Path, polygons: Any, ben: Path, plans: int, *metrics: Any) -> float:
    """By its fastest path, a BEN stream. A first call prepares the geometry, and is not counted."""
    from gerrytools.scoring import PlanEvaluator

    graph = nx.adjacency_graph(json.loads(graph_file.read_text()))
    evaluator = PlanEvaluator(graph, geometry=polygons).add_metrics(*metrics)
    with scratch() as folder:
        evaluator.evaluate_stream(ben, folder / "warm", max_samples=10)
        return (
            plans / call_cost(evaluator.evaluate_stream, ben, folder / "all", max_samples=plans).cpu
        )
