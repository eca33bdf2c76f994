"""A target in words and as a formula, for the report."""

from manymaps.sampler.settings import EnsembleSettings
from manymaps.sampler.target.settings import target_of


def target_formula(settings: EnsembleSettings) -> list[str]:
    """The formula of an ensemble's distribution, then a sentence for each of its terms.

    It is empty if the ensemble's method states no target.
    """
    if (target := target_of(settings)) is None:
        return []
    power, energy, levels = 1 - target["gamma"], target["energy"], target["hierarchy"]
    factors = []
    if power:
        factors.append("τ(plan)" if power == 1 else f"τ(plan)^{power:.15g}")
    if energy:
        factors.append("exp(−J(plan))")
    lines = [
        f"π(plan) ∝ {' · '.join(factors) or '1'}",
        f"π is the probability of a plan that has {settings.districts} contiguous districts, each"
        f" within {target['tolerance'] * 100:.15g}% of the ideal population, and that keeps any"
        " rules below. Every other plan has probability 0.",
    ]
    if levels:
        lines.append(
            f"The plan must also respect the hierarchy {', then '.join(levels)}. At each level, a"
            " district's part of a region is connected, and the graph that joins each district to"
            " the regions that it meets has no cycle. A region that is in pieces counts as several."
        )
    if power:
        trees = "τ is the product, over the districts, of the number of their spanning trees"
        if levels:
            trees += " that are connected within every region"
        if target["weights"] != "standard":
            trees += f', each counted by the product of λ "{target["weights"]}" over its edges'
        lines.append(f"{trees}.")
    if energy:
        lines.append(f"The energy is J = {energy}.")
    return lines
