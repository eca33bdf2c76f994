"""Checks the study and the options that `run` and `submit` are given, before any work."""

from manymaps.errors import InputError
from manymaps.study.reading import Study, StudySource, read_study


def runnable_study(study: StudySource | Study) -> Study:
    """Read a study, and refuse one that has nothing to run."""
    checked = study if isinstance(study, Study) else read_study(study)
    if not checked.ensembles and not checked.searches:
        raise InputError(f"{checked.name} has no [ensembles.NAME] or [searches.NAME] table.")
    return checked


def check_counts(workers: int | None, segment_steps: int | None) -> None:
    """Refuse a number of workers, or of steps in a segment, that is below 1."""
    if any(value is not None and value < 1 for value in (workers, segment_steps)):
        raise InputError("workers and segment steps must be 1 or more.")


def check_tracking(tracking: bool, uri: str | None, experiment: str | None) -> None:
    """Refuse MLflow options that contradict each other, or that MLflow would refuse."""
    if not tracking and (uri or experiment):
        raise InputError("a run without tracking has no tracking URI or experiment.", "Choose one.")
    if experiment is not None and not 0 < len(experiment.strip()) <= 256:
        raise InputError("an experiment's name must have from 1 to 256 characters.")
