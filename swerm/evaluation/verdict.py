"""Says in words whether a verifier is better than chance. It claims only what the intervals show."""

from dataclasses import dataclass
from typing import Literal

from swerm.evaluation.bootstrap import Estimate
from swerm.evaluation.headline import Headline, Picks
from swerm.evaluation.shortcuts import DESCRIPTIONS

Standing = Literal["better", "unclear", "worse"]

FEWEST_TASKS = 6
"""With fewer, even being right on all of them happens by luck too often, whatever the resamples say."""
ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    standing: Standing
    """Against a random choice."""
    title: str
    reasons: list[str]
    is_matched_by_shortcut: bool = False
    """Whether a scorer that reads no trajectory picks at least as well."""

    def __str__(self) -> str:
        return " ".join([f"{self.title}.", *self.reasons])


def standing_of(gain: Estimate, tasks: int, chance: float = 0.0) -> Standing:
    if tasks < FEWEST_TASKS or gain.interval is None:
        return "unclear"
    low, high = gain.interval
    if low > chance + ROUNDING:
        return "better"
    return "worse" if high < chance - ROUNDING else "unclear"


def _title(standing: Standing, gain: float) -> str:
    if standing != "unclear":
        return f"{standing.capitalize()} than random"
    if abs(gain) <= ROUNDING:
        return "No better than random"
    return "Not shown to beat random" if gain > 0 else "Worse than random here, though that may be luck"


def points(gain: Estimate) -> str:
    """A difference of two rates, in percentage points."""
    value, *edges = (round(100 * number, 1) + 0.0 for number in (gain.value, *(gain.interval or ())))
    return f"{value:+.1f}" + (f" [{edges[0]:+.1f}, {edges[1]:+.1f}]" if edges else "")


def _against_best_shortcut(picks: Picks) -> list[str]:
    """A sentence, where a shortcut picks better than chance and the verifier does not clearly pick better still."""
    useful = {name: rate for name, rate in picks.shortcuts.items() if rate.value > picks.random.value + ROUNDING}
    if not useful:
        return []
    name, rate = max(useful.items(), key=lambda item: item[1].value)
    lead = picks.verifier - rate
    if standing_of(lead, picks.tasks_that_matter) == "better":
        return []
    verb = "is not shown to beat" if lead.value > ROUNDING else "does not beat"
    return [f"It {verb} {DESCRIPTIONS[name]}, which gives {rate.value:.1%}."]


def _by_picks(picks: Picks) -> Verdict:
    gain = picks.verifier - picks.random
    standing = standing_of(gain, picks.tasks_that_matter)
    sets = picks.sets
    number = f"up to {sets.most}" if sets.sizes.min() < sets.most else f"{sets.most}"
    whose = "attempts by different policies" if sets.pooled else "attempts"
    reasons = [
        f"Its pick among {number} {whose} is resolved {picks.verifier.value:.1%} of the time, and a random pick "
        f"{picks.random.value:.1%}: {points(gain)} points. A perfect pick gives {picks.oracle.value:.1%}."
    ]
    if picks.tasks_that_matter < FEWEST_TASKS:
        reasons.append(f"The pick matters on only {picks.tasks_that_matter} of the tasks, too few to tell.")
    reasons += _against_best_shortcut(picks)
    is_matched = any(rate.value >= picks.verifier.value - ROUNDING for rate in picks.shortcuts.values())
    title = _title(standing, gain.value)
    if standing == "better" and is_matched:
        title += ", but not than a shortcut"
    return Verdict(standing, title, reasons, is_matched)


def _by_auc(area: Estimate, headline: Headline) -> Verdict:
    standing = standing_of(area, headline.tasks, chance=0.5)
    lack = "both a resolved and an unresolved candidate" if headline.picks else "more than one attempt"
    reasons = [
        f"Its AUC is {area}, where a random score gives 0.5.",
        f"No task has {lack}, so how well it picks is not known.",
    ]
    return Verdict(standing, _title(standing, area.value - 0.5), reasons)


def verdict_on(headline: Headline) -> Verdict:
    """By its picks where any pick matters, and otherwise by its AUC."""
    if headline.picks and headline.picks.tasks_that_matter:
        return _by_picks(headline.picks)
    if headline.auc:
        return _by_auc(headline.auc, headline)
    return Verdict("unclear", "Not judged", ["All the attempts have the same label."])
