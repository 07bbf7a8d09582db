"""Which attempts won, how sure the picks are, and how they did."""

from collections import Counter
from statistics import median

from swerm.display.console import say, warn
from swerm.stages.rerank import Reranked
from swerm.verifiers.against_chance import AgainstChance

MOST_POLICIES_SHOWN = 12


def show_reranked(done: Reranked) -> None:
    if done.unknown_patches:
        warn(f"{done.unknown_patches:,} trajectories have no known patch, and cannot be chosen.")
    if done.passed is not None:
        say(f"The test command passes with {sum(done.passed):,} of {len(done.passed):,} patches.")
    say(f"Rerank: wrote the best attempt at each of {len(done.picks):,} tasks to {done.out}.")
    _show_picks(done)
    if done.against_chance:
        _show_against_chance(done.against_chance)
        if done.trained_on:
            say(f"The verifier was trained on {done.trained_on:,} of the tasks, so these figures flatter it.")
    if done.lost:
        warn(
            f"{len(done.lost):,} tasks have no prediction because of masks. "
            "Take their patches from the runs' own files."
        )


def _show_picks(done: Reranked) -> None:
    without_patch = sum(pick.model_patch is None for pick in done.picks)
    if without_patch:
        say(f"Tasks with no known patch: {without_patch:,}. Their lines name the winner, with a null `model_patch`.")
    contested = [pick for pick in done.picks if pick.candidates > 1]
    if len(contested) < len(done.picks):
        say(f"Tasks with one attempt, and so no choice: {len(done.picks) - len(contested):,}.")
    wins = Counter(pick.policy for pick in contested if pick.policy)
    if len(wins) > 1:
        shown = [f"{policy} {count:,}" for policy, count in wins.most_common(MOST_POLICIES_SHOWN)]
        say(f"Wins: {', '.join(shown)}{', and others' if len(wins) > len(shown) else ''}.")
    if contested:
        least_sure = min(contested, key=lambda pick: pick.confidence)
        meaning = "the chance that it is resolved" if done.calibrated else "from 0 to 1, and no probability"
        say(
            f"Each line names its winner and has its `confidence`, {meaning}. "
            f"The median is {median(pick.confidence for pick in contested):.2f}, "
            f"and the lowest is {least_sure.confidence:.2f}, at {least_sure.instance_id}."
        )


def _show_against_chance(result: AgainstChance) -> None:
    say(
        f"On the {result.tasks:,} tasks with a choice and every verdict known, the pick resolves {result.pick:.1%}, "
        f"a random pick {result.random:.1%}, and a perfect one {result.perfect:.1%}. No verdict was read to choose."
    )
    if result.gain_interval:
        low, high = result.gain_interval
        words = "better than chance" if low > 0 else "worse than chance" if high < 0 else "within the reach of chance"
        gain = result.pick - result.random
        say(f"That is {words}: {100 * gain:+.1f} points, with a 95% interval of {100 * low:+.1f} to {100 * high:+.1f}.")
    if result.surest_and_least_sure:
        surest, least_sure = result.surest_and_least_sure
        say(f"The surest quarter of the picks resolves {surest:.1%}, and the least sure quarter {least_sure:.1%}.")
