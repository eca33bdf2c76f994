"""An ensemble or a search of a study: its name, its settings, and its identity in OUT."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from manymaps.sampler.method import Method
from manymaps.sampler.methods import METHODS
from manymaps.sampler.settings import EnsembleSettings, RecordedSettings
from manymaps.store.backends.folder import folder_name
from manymaps.store.records import IMPORTED, EnsembleRecord


class ImportedSettings(EnsembleSettings):
    """The settings of an ensemble that another tool drew."""

    source: dict[str, str] = Field(
        description="The files that the plans were imported from, with the SHA-256 of each."
    )
    independent: bool = Field(
        default=False, description="Whether the importer said that the plans are independent draws."
    )


def settings_models() -> dict[str, type[EnsembleSettings]]:
    """The settings model of each value that `method` can have in a record."""
    return {name: method.Settings for name, method in METHODS.items()} | {
        IMPORTED: ImportedSettings
    }


@dataclass(frozen=True)
class Ensemble:
    """An ensemble or a search. One table of a study gives several if a key lists several values."""

    name: str
    table: str
    settings: EnsembleSettings

    @staticmethod
    def stored(record: EnsembleRecord) -> "Ensemble":
        """The ensemble or search that OUT records, with its method's own settings model."""
        model = settings_models().get(record.settings.method, RecordedSettings)
        values = {
            key: value for key, value in record.settings.recorded().items() if value is not None
        }
        # A study could not give these with `steps`: those may be past a lowered max_steps, or chosen.
        limits = {key: values.pop(key, None) for key in ("max_steps", "effective_samples")}
        return Ensemble(record.name, record.table, model.model_validate(values)).with_settings(
            **limits
        )

    @property
    def method(self) -> type[Method[Any]] | None:
        """The sampler that draws its plans; None if they were imported, or it is not registered."""
        return METHODS.get(self.settings.method)

    @property
    def kind(self) -> str:
        """The word for it in messages."""
        return "search" if self.settings.goal else "ensemble"

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'

    @property
    def identity(self) -> tuple[str, str, int, str | None]:
        """What tells it from others. Unlike the name, this stays when a value becomes a list."""
        return self.table, self.settings.state, self.settings.districts, self.settings.weights

    @property
    def folder(self) -> str:
        """Its folder in OUT."""
        readable = "_".join(str(part) for part in self.identity if part)
        parent = "searches" if self.kind == "search" else "ensembles"
        return f"{parent}/{folder_name(readable, self.identity)}"

    def with_settings(self, **changes: Any) -> "Ensemble":
        """A copy with some settings changed."""
        return replace(self, settings=self.settings.model_copy(update=changes))

    def with_fixed_steps(self, steps: int) -> "Ensemble":
        """A copy that draws so many steps, and does not run until converged."""
        return self.with_settings(steps=steps, effective_samples=None)

    def recorded(self) -> RecordedSettings:
        """Its settings for the manifest. Other methods' keys are null, so the views have them all."""
        fields = {
            k: v for model in settings_models().values() for k, v in model.model_fields.items()
        }
        values = dict.fromkeys(fields) | self.settings.recorded()
        unrecorded = {key for key, each in fields.items() if each.exclude}
        return RecordedSettings.model_validate(
            {k: v for k, v in values.items() if k not in unrecorded}
        )
