"""Words how an ensemble that runs until converged has ended, and what to try if it has not."""

from manymaps.analysis.diagnostics.convergence import Diagnosis, round_up
from manymaps.analysis.diagnostics.stuck import stuck_districts, stuck_scores
from manymaps.analysis.draws import Draws
from manymaps.orchestration.length.schedule import Schedule, steps_taken
from manymaps.sampler.settings import CHOSEN, MOST_PLANS, MOST_STEPS
from manymaps.store.records import has_converged
from manymaps.study.ensembles import Ensemble

SPARE = 2  # the advice for max_steps is so many times the estimate, which tends to be low


def rounds_ending(draws: Draws, diagnosis: Diagnosis) -> str:
    """Return the sentences that follow the verdict."""
    settings, rounds = draws.settings, draws.record.rounds
    last, values = rounds[-1], dict(settings)
    if settings.burn_in is None:  # its method does not thin either
        values["thin"] = None
    *others, final = (f"{key} = {values[key]:,}" for key in CHOSEN if values[key] is not None)
    sentences = [f"The run chose {', '.join(others)}{' and ' if others else ''}{final}."]
    if not last.agrees:
        stuck = [stuck_scores(diagnosis), *diagnosis.warnings()[:1], stuck_districts(draws)]
        if has_converged(rounds):
            sentences += ["Its plans are kept, since they once converged.", *stuck, _ways_on(draws)]
        else:
            limit = "max_steps" if settings.max_steps else "the default limit on effort"
            sentences.append(
                f"It stopped after {steps_taken(rounds):,} steps per chain, as {limit} allows no"
                " longer round."
            )
            sentences += [*stuck, _advice(draws)]
    elif last.slowest and last.ess < (settings.effective_samples or 0):
        sentences.append(
            f"That gives {last.slowest} an effective sample size of {last.ess:,}, short of the"
            f" {settings.effective_samples:,} asked for."
        )
        if settings.steps < MOST_PLANS:
            sentences.append("Raise max_steps.")
        else:
            sentences.append("A chain stores no more, so add chains, or use a new table name.")
    return " ".join(filter(None, sentences))


def _ways_on(draws: Draws) -> str:
    """Advise on an ensemble that has failed since it gained chains, scores or steps."""
    last = draws.record.rounds[-1]
    steps = round_up(_needed(draws) / last.thin)
    return (
        f"Run it afresh under a new table name, or extend it with steps = {steps:_} in place of any"
        " max_steps and effective_samples."
    )


def _needed(draws: Draws) -> float:
    settings = draws.settings
    schedule = Schedule(settings.chains, settings.districts, settings.effective_samples or 0)
    return schedule.needed(draws.record.rounds)


def _advice(draws: Draws) -> str:
    """Advise on an ensemble that has reached its limit."""
    settings, rounds = Ensemble.stored(draws.record).settings, draws.record.rounds
    steps = min(round_up(steps_taken(rounds) + SPARE * _needed(draws)), MOST_STEPS)
    ways = []
    if settings.weights not in (None, "standard"):
        ways.append("a larger `mute`")
    values = dict(settings)
    if "tempering" in values and (values["gamma"] or values["energy"]):
        ways.append("more rungs of `tempering`")
    if settings.rules.model_dump(exclude_defaults=True):
        ways.append("looser rules")
    if settings.tolerance is not None:
        ways.append("a larger tolerance")
    sentences = [f"To go on, give max_steps = {steps:_} or more, and run the study again."]
    if ways:
        sentences.append(f"The chains may mix sooner with {', or '.join(ways)}.")
    return " ".join([*sentences, draws.method.remedy if draws.method else ""]).strip()
