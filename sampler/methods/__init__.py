"""The samplers, by the name that a study gives as `method`. A new one is one line here."""

from typing import Any

from manymaps.sampler.method import Method
from manymaps.sampler.methods.cycle_walk.method import CycleWalk
from manymaps.sampler.methods.exact import Exact
from manymaps.sampler.methods.merge_split import MergeSplit
from manymaps.sampler.methods.recom import ReCom
from manymaps.sampler.methods.reversible import Reversible
from manymaps.sampler.methods.swap import Swap

METHODS: dict[str, type[Method[Any]]] = {}


def register(method: type[Method[Any]]) -> None:
    """Let studies name a sampler."""
    METHODS[method.name] = method


register(ReCom)
register(Reversible)
register(MergeSplit)
register(CycleWalk)
register(Swap)
register(Exact)
