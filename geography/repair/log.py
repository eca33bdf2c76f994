"""The log of what reading a state changed, or found odd."""

from dataclasses import dataclass, field

from manymaps.geography.messages import name_every_unit
from manymaps.jit import Array


@dataclass
class RepairLog:
    """A record of a state's repairs in sentences, and of the units with each kind of fault."""

    sentences: list[str] = field(default_factory=list)
    flagged: dict[str, list[str]] = field(default_factory=dict)  # a kind of fault -> unit ids

    def add(self, sentence: str) -> None:
        """Add a sentence to the log."""
        self.sentences.append(sentence)

    def add_units(self, kind: str, opening: str, ids: Array) -> None:
        """Flag units with a kind of fault, and log `opening` followed by their ids, if any."""
        if len(ids):
            self.add(f"{opening} {name_every_unit(ids)}.")
            self.flagged[kind] = sorted(ids)
