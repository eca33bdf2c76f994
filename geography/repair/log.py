"""The record of what reading a state changed, or found odd."""

from dataclasses import dataclass, field

from manymaps.geography.graph import name_every_unit
from manymaps.jit import Array


@dataclass
class Notes:
    sentences: list[str] = field(default_factory=list)
    spots: dict[str, list[str]] = field(default_factory=dict)  # a kind of trouble -> unit ids

    def say(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def units(self, kind: str, opening: str, ids: Array) -> None:
        """A sentence that ends with every one of the units, if there are any."""
        if len(ids):
            self.say(f"{opening} {name_every_unit(ids)}.")
            self.spots[kind] = sorted(ids)
