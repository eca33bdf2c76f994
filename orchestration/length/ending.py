"""Words how an ensemble that runs until converged has ended, and what to try if it has not."""

from manymaps.analysis.diagnostics.convergence import Diagnosis, round_up
from manymaps.analysis.diagnostics.stuck import stuck_districts, stuck_scores
from manymaps.analysis.draws import Draws
from manymaps.orchestration.length.schedule import Schedule, steps_taken
from manymaps.sampler.settings import MOST_PLANS, MOST_STEPS
from manymaps.study.ensembles import Ensemble

SPARE = 2  # the advice for max_steps is so many times the estimate, which tends to be low


def rounds_ending(draws: Draws, diagnosis: Diagnosis) -> str:
    """Return the sentences that follow the verdict."""
    settings, rounds = draws.settings, draws.record.rounds
    last, taken = rounds[-1], steps_taken(rounds)
    chosen = f"steps = {settings.steps:,}"
    if settings.burn_in is not None:
        chosen = f"burn_in = {settings.burn_in:,}, thin = {settings.thin:,} and {chosen}"
    sentences = [f"The run chose {chosen}."]
    if not any(each.stored and each.agrees for each in rounds):
        limit = "max_steps" if settings.max_steps else "the default limit on effort"
        sentences += [
            f"It stopped after {taken:,} steps per chain, as {limit} allows no longer round.",
            stuck_scores(diagnosis),
            *diagnosis.warnings()[:1],
            stuck_districts(draws),
            _advice(draws),
        ]
    elif last.slowest and last.ess < (settings.effective_samples or 0):
        sentences.append(
            f"That gives {last.slowest} an effective sample size of {last.ess:,}, short of the"
            f" {settings.effective_samples:,} asked for."
        )
        if settings.steps < MOST_PLANS:
            sentences.append("Raise max_steps.")
        else:
            sentences.append("A chain stores no more, so add chains, or use a new table name.")
    elif diagnosis.verdict.more_steps:  # its scores are not those that it converged on
        steps = settings.steps + diagnosis.verdict.more_steps
        sentences.append(f"To extend it, give steps = {steps} in place of any effective_samples.")
    return " ".join(filter(None, sentences))


def _advice(draws: Draws) -> str:
    ensemble, rounds = Ensemble.stored(draws.record), draws.record.rounds
    settings = ensemble.settings
    schedule = Schedule(settings.chains, settings.districts, settings.effective_samples or 0)
    steps = min(round_up(steps_taken(rounds) + SPARE * schedule.needed(rounds)), MOST_STEPS)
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
