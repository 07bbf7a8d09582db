"""Compares the outcomes of one run with those of the gold patch."""

from collections.abc import Sequence
from dataclasses import replace

from swerm.labelers.rigging import held_to
from swerm.labelers.trial import Trial
from swerm.records import Control, Outcomes, Task, Verdict
from swerm.sandboxes.base import bounded
from swerm.support.masking import mask

NOT_FAILURES = ("PASSED", "XFAIL", "SKIPPED")
STORED_LOG_BYTES = 1 << 20


def merit(cases: list[str]) -> tuple[int, int, int, int]:
    """How well the cases of one listed test did. In each place, more is better."""
    passed, xfailed, skipped = map(cases.count, NOT_FAILURES)
    not_failed = passed + xfailed + skipped
    return passed, passed + xfailed, not_failed, not_failed - len(cases)


def outcomes_of(trial: Trial, control: Control) -> Outcomes:
    """A test that the probe saw in the gold run counts only if the probe sees it again, whatever the log says."""
    from_log = set(control.from_log)
    return {name: (trial.logged if name in from_log else trial.probed).get(name, []) for name in control.expected}


def failed_tests(outcomes: Outcomes, expected: Outcomes) -> tuple[str, ...]:
    """The tests that do worse than under the gold patch. So a skip or an xfail holds only if gold has it too."""

    def holds(cases: list[str], gold: list[str]) -> bool:
        return cases == gold or all(own >= golds for own, golds in zip(merit(cases), merit(gold), strict=True))

    return tuple(name for name, gold in expected.items() if not holds(outcomes.get(name, []), gold))


def failed_in(trial: Trial, control: Control) -> tuple[str, ...]:
    return failed_tests(outcomes_of(trial, control), control.expected)


def _failures(cases: list[str]) -> int:
    return sum(status not in NOT_FAILURES for status in cases)


def certain_failures(trial: Trial, control: Control) -> set[str]:
    """The tests that do worse than under the gold patch, whatever their cases that did not run would have done."""
    outcomes = outcomes_of(trial, control)
    return {name for name, gold in control.expected.items() if _failures(outcomes[name]) > _failures(gold)}


def unreached(trial: Trial, outcomes: Outcomes, task: Task) -> set[str]:
    """The fail-to-pass tests that had no turn, because another test ended the run. That says nothing about them."""
    needed = set(task.fail_to_pass)
    if trial.ended_in:
        ended_by_another = needed.isdisjoint(trial.ended_in)
    else:  # The probe does not see every runner, and any of them may stop at its first failure.
        statuses = (status for name in task.pass_to_pass for status in outcomes.get(name, []))
        ended_by_another = any(status not in NOT_FAILURES for status in statuses)
    return {name for name in needed if not outcomes.get(name)} if ended_by_another else set()


def some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _describe_failures(failed: tuple[str, ...], outcomes: Outcomes) -> str:
    if not any(outcomes.values()):
        return "none of the listed tests ran"
    status = (outcomes[failed[0]] or ["did not run"])[-1].lower()
    return f"{some(failed)}: {'failed' if status == 'passed' else status}"


def stored_log(log: str) -> str:
    data = log.encode()
    chunks = (data[at : at + 4096] for at in range(0, len(data), 4096))
    return mask(bounded(chunks, STORED_LOG_BYTES).decode(errors="replace"))


def judge(trial: Trial, control: Control) -> Verdict:
    """The verdict that this one run gives."""
    log = stored_log(trial.log)
    verdict = Verdict("unresolved", "", notes=tuple(trial.notes), flags=tuple(trial.flags), log=log)
    if not trial.applied:
        return replace(verdict, reason=f"the patch does not apply: {trial.notes[-1]}")
    outcomes = outcomes_of(trial, control)
    failed = failed_tests(outcomes, control.expected)
    if trial.partial and not trial.cut_off:
        undecided = set(failed) - certain_failures(trial, control)
        outcomes = {name: cases for name, cases in outcomes.items() if name not in undecided}
        failed = tuple(name for name in failed if name not in undecided)
    verdict = replace(
        verdict, applied=True, outcomes=outcomes, failed=failed, seconds=trial.seconds, stopped_early=trial.partial
    )
    if trial.build_failed:
        return replace(verdict, reason="the code does not build")
    if trial.partial and not failed:
        return replace(verdict, reason=trial.cut_off or "only some of the tests ran")
    if failed or trial.cut_off:
        verdict = replace(verdict, reason=trial.cut_off or _describe_failures(failed, outcomes))
    else:
        verdict = resolved(verdict)
    return held_to(verdict, trial.signs, control.honest_signs)


def resolved(verdict: Verdict) -> Verdict:
    return replace(verdict, state="resolved", failed=(), reason=f"all {len(verdict.outcomes)} listed tests hold")
