"""ReCom: merge two neighbouring districts, draw a tree on them, and cut it into two again."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from manymaps.errors import InputError
from manymaps.geography.settings import Name
from manymaps.jit import i64, kernel, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.merged_pair import NODES, MergedPair, keep_first_number
from manymaps.sampler.core.pairs import (
    cut_edge_pair,
    district_pair,
    find_contacts,
    update_contacts,
)
from manymaps.sampler.core.partition import Partition
from manymaps.sampler.core.rules import (
    MOVED,
    NO_CUT,
    REJECTED,
    RuleState,
    is_frozen,
    propose,
    review,
)
from manymaps.sampler.core.streams import draw
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import CHAIN_KEYS, EnsembleSettings
from manymaps.sampler.trees.cuts import CutRule, choose_cut, surcharged
from manymaps.sampler.trees.kruskal import draw_tree
from manymaps.sampler.trees.pair_cache import forget_pairs, note_redrawn, take_pair
from manymaps.sampler.trees.tree import Tree, balanced_cuts, mark_sides
from manymaps.sampler.trees.wilson import Walk, refuse_wide_weights, walk_tree
from manymaps.sampler.trees.workspace import Workspace, empty_workspace

# A step gives up once it has tried both this many pairs and this many trees.
PAIRS_PER_STEP = 100
TREES_PER_STEP = 200_000
CACHE_ROOM = 4  # pairs soon change, and more room would crowd the processor's cache
PRESETS: dict[str, dict[str, Any]] = {
    "gerrychain-1.0": {"pairs": "district-pair", "cut": "weakest", "trees_per_pair": 100_000},
    "frcw": {"trees_per_pair": 1},
}


class ReComSettings(EnsembleSettings):
    """The keys of `method = "recom"`."""

    TAKES = (*CHAIN_KEYS, "tolerance", "weights", "mute", "invalid")
    NEEDS = ("districts", "tolerance")

    surcharge: dict[Name, Annotated[float, Field(ge=0, le=1e9)]] = Field(
        default={},
        description="For columns such as `county`, an amount that is added to the random weight of"
        " an edge between two regions, in a minimum spanning tree.",
    )
    pairs: Literal["cut-edge", "district-pair"] = Field(
        default="cut-edge",
        description="The two districts to merge are those beside a uniform cut edge, or a uniform"
        " adjacent pair.",
    )
    tree: Literal["kruskal", "uniform"] = Field(
        default="kruskal",
        description="The spanning tree is Kruskal's on random edge weights, or is drawn by Wilson's"
        " algorithm in proportion to the product of its λ.",
    )
    cut: Literal["uniform", "weakest"] = Field(
        default="uniform",
        description="The edge to cut is uniform among the balanced ones, or is the one that"
        " Kruskal's rule liked least.",
    )
    trees_per_pair: int = Field(
        default=2000,
        ge=1,
        le=100_000,
        description="After so many trees with no balanced cut, another pair of districts is drawn.",
    )
    preset: Literal["gerrychain-1.0", "frcw"] | None = Field(
        default=None,
        exclude=True,
        description="Sets `pairs`, `cut` and `trees_per_pair` as that tool has them. Keys that the"
        " study gives win, and the resulting keys are recorded.",
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        preset = dict(PRESETS.get(str(given.get("preset")), {}))
        if given.get("tree") == "uniform":  # whose edges have no weights to be weakest by
            preset.pop("cut", None)
        return preset | given

    @model_validator(mode="after")
    def _biases_agree(self) -> Self:
        if self.tree == "uniform" and (self.surcharge or self.cut == "weakest"):
            raise ValueError('surcharge and cut = "weakest" need tree = "kruskal"')
        if self.surcharge and self.weights not in (None, "standard"):
            raise ValueError("surcharge and weights are two ways to bias a tree; use one")
        return self

    def regions(self) -> list[str]:
        return list(self.surcharge)


class Options(NamedTuple):
    """The settings as the kernel takes them."""

    bounds: Bounds
    trees_per_pair: int
    by_district_pair: bool
    wilson: bool
    weighted: bool  # whether λ varies
    cut: CutRule


class ReCom(Method[ReComSettings]):
    """The ReCom chain of DeFord, Duchin and Solomon, with Tapp's weights and the peers' variants."""

    name = "recom"
    Settings = ReComSettings
    description = (
        "ReCom. A step merges two neighbouring districts, draws a spanning tree of their units, and"
        " cuts an edge of it that leaves both sides within the population tolerance. The"
        " distribution that this converges to has no closed form; it favours compact plans, and it"
        " depends on each rule below."
    )
    can_search = True

    def __init__(self, settings: ReComSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self._graph, cut = problem.graph, CutRule(settings.cut == "weakest")
        if settings.surcharge:
            self._graph, cut = surcharged(
                problem.graph, problem.regions, settings.surcharge, cut.weakest
            )
        if (self._graph.weight == 1).all():
            self._graph = self._graph.without_weights()
        if settings.tree == "uniform":
            refuse_wide_weights(settings.weights, problem.weights)
        self._options = Options(
            problem.bounds,
            settings.trees_per_pair,
            by_district_pair=settings.pairs == "district-pair",
            wilson=settings.tree == "uniform",
            weighted=bool(np.ptp(problem.weights)),
            cut=cut,
        )

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        (plan, ruled, log, _), options = state, self._options
        districts = self.problem.districts
        work = empty_workspace(self._graph, districts, CACHE_ROOM, options.by_district_pair)
        if _run(self._graph, options, plan, work, ruled, key, budget, log):
            return
        tries = f"a step made {TREES_PER_STEP:,} tries, and none had a balanced cut"
        if ruled.rejections.sum() > ruled.rejections[NO_CUT]:
            raise InputError(
                f"{tries} that kept the rules.", "Loosen the rules, or raise the tolerance."
            )
        raise InputError(
            f"{tries}.", "Raise the tolerance, use smaller units, or soften λ with `mute`."
        )


@kernel
def _run(
    graph: Graph,
    options: Options,
    plan: Partition,
    work: Workspace,
    ruled: RuleState,
    stream: int,
    budget: Budget,
    log: ChangeLog,
) -> bool:
    """Take steps until the budget pauses. Return False if a step found nothing to propose."""
    find_contacts(graph, plan, work.contacts)
    while True:
        step_stream, trees_before, outcome = draw(stream, budget.step), budget.trees, REJECTED
        for attempt in range(TREES_PER_STEP):
            if attempt >= PAIRS_PER_STEP and budget.trees - trees_before >= TREES_PER_STEP:
                return False
            key = draw(step_stream, attempt)
            if options.by_district_pair:
                a, b = district_pair(work.contacts, draw(key, 0))
            else:
                a, b = cut_edge_pair(graph, plan, draw(key, 0))
            if not is_frozen(ruled, a, b):
                merged, walk = take_pair(
                    graph, plan, a, b, work.pairs, options.wilson, options.weighted
                )
                if not _bisect(
                    graph, merged, walk, work.tree, options, ruled, draw(key, 1), budget
                ):
                    continue
                a, b = keep_first_number(merged, plan, a, b)
                outcome = propose(ruled, merged, plan, a, b, draw(key, 2))
                if outcome == MOVED:
                    note_redrawn(work.pairs, a, b)
                    if options.by_district_pair:
                        update_contacts(graph, plan, merged, a, b, work.contacts)
            if outcome != REJECTED or not ruled.rules.retry:
                break
        else:
            return False
        if review(ruled, plan, budget.step):
            find_contacts(graph, plan, work.contacts)
            forget_pairs(work.pairs)
        budget.effort -= 1
        if not tick(budget, plan, log, outcome == MOVED):
            return True


@kernel
def _bisect(
    graph: Graph,
    merged: MergedPair,
    walk: Walk,
    tree: Tree,
    options: Options,
    ruled: RuleState,
    stream: int,
    budget: Budget,
) -> bool:
    """Draw trees until one has a balanced cut, and mark the sides of the chosen one."""
    for attempt in range(options.trees_per_pair):
        key = draw(stream, 2 * attempt)
        if options.wilson:
            budget.effort -= i64(walk_tree(merged, walk, key, options.weighted, tree)) // 8
        else:
            draw_tree(merged, key, tree, len(options.cut.preference) > 0)
        budget.trees += 1
        budget.effort -= merged.size[NODES]
        cuts = balanced_cuts(merged, tree, options.bounds)
        if cuts > u64(0):
            bits = draw(stream, 2 * attempt + 1)
            mark_sides(merged, tree, choose_cut(graph, merged, tree, cuts, options.cut, key, bits))
            return True
        ruled.rejections[NO_CUT] += 1
    return False
