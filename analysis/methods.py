"""How an ensemble was drawn, in words, from whatever settings its record has."""

from manymaps.scoring.views import flat_settings
from manymaps.store.records import EnsembleRecord, StateRecord

METHODS = {
    "recom": "ReCom. A step merges two neighbouring districts, draws a spanning tree of their units,"
    " and cuts an edge of it that leaves both sides within the population tolerance. The"
    " distribution that this converges to has no closed form; it favours compact plans, and it"
    " depends on each rule below.",
    "reversible": "Reversible ReCom. A step merges two neighbouring districts, cuts a uniform spanning"
    " tree of their units, and accepts the result with a probability chosen so that a plan's weight"
    " is the product of its districts' numbers of spanning trees. Most steps repeat the plan.",
    "swap": "Swap. Each district is a connected group of smaller districts. A step draws two of those"
    " and exchanges the districts that they belong to, provided that both stay connected. Swap"
    " cannot always reach every such plan.",
    "exact": "Exact sampling. Each district is a connected group of smaller districts, and each plan"
    " is drawn independently and uniformly from all the ways of grouping them.",
}
OTHERWISE = "These plans were not drawn by a method of manymaps. Its record of them follows."
MEANINGS = {
    "weights": "λ, the scale of each edge's random weight; edges of low λ tend to become borders",
    "weights_sql": "λ as SQL over the edges",
    "mute": "softens λ; 0 leaves it as it is",
    "tolerance": "the most that a district may differ from the ideal population, as a fraction",
    "seed": "with the ensemble's table, state, districts and weights, fixes every random draw",
    "chains": "independent runs",
    "steps": "stored in each chain",
    "start": "each chain's first plan",
    "burn_in": "steps run and not stored at the start of each chain",
    "thin": "steps run for each one stored",
    "pairs": "how the two districts to merge are drawn",
    "tree": "how the spanning tree is drawn",
    "cut": "how one of the tree's balanced edges is chosen",
    "trees_per_pair": "trees tried before another pair of districts is drawn",
    "surcharge": "added to the random weight of an edge between regions, in a minimum tree",
    "max_balanced_cuts": "the bound on a tree's balanced edges that scales the chance of accepting",
    "max_steps": "the most steps to which the chains were extended until they converged",
    "rules": "what every plan must satisfy, besides contiguity and the tolerance",
    "source": "the file that the plans were imported from, and its SHA-256",
    "independent": "whether the importer said that the plans are independent draws",
    "nest": "smaller districts in each district",
    "base": "the plan whose districts are grouped",
    "invalid": "what a proposal that breaks a rule does",
    "scores": "optional scores that were computed",
}


def method(record: EnsembleRecord, state: StateRecord) -> str:
    words = METHODS.get(record.settings["method"], OTHERWISE)
    base = state.plans.get(record.settings["base"])
    if base and base.faults:
        words += (
            f" Among the smaller districts, {base.faults[0]} The sampled plans keep such pieces."
        )
    return words


def settings(record: EnsembleRecord) -> list[tuple[str, str, str]]:
    """Each setting that applies, its value and its meaning."""
    return [
        (key, str(value), MEANINGS.get(key, ""))
        for key, value in flat_settings(record).items()
        if value not in (None, "[]", "{}")
    ]
