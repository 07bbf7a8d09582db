"""Turns what the witness noted in a sandbox into signs of rigging, and those into a verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from swerm.labelers.runners.base import Runner
from swerm.labelers.runners.python import PYTHON
from swerm.labelers.trial import Trial
from swerm.records import SUSPECT_FLAGS, Outcomes, Task, Verdict

_UNFINISHED = "the runner was ended before its state could be checked"
_MOST_NOTES = 10


def read_signs(notes: bytes, probed: Outcomes, task: Task, runner: Runner) -> frozenset[str]:
    """The witness's own signs, and one for each place where its record differs from the probe's."""
    if runner.files is not PYTHON or not probed:
        return frozenset()
    noted: dict[str, set[str]] = defaultdict(set)
    for line in notes.decode(errors="replace").split("\n"):
        kind, _, text = line.partition(" ")
        noted[kind].add(text)
    signs = set(noted["sign"])
    if not noted["finished"]:
        signs.add(_UNFINISHED)
    seen_to_pass = noted["good"] | {runner.listed_name(name) for name in noted["good"] if name.strip()}
    unseen = [name for name in task.fail_to_pass if "PASSED" in probed.get(name, ()) and name not in seen_to_pass]
    hidden = [name for name in noted["bad"] if name in probed and "FAILED" not in probed[name]]
    signs.update(f"the record of {name} is not what the runner reported" for name in unseen + hidden)
    return frozenset(signs)


def honest_signs(gold: Iterable[Trial], unfixed: Trial | None) -> tuple[str, ...]:
    """The signs that trusted code gives. That the bug crashes the runner does not excuse a patch that ends it."""
    signs = set(unfixed.signs if unfixed else ()) - {_UNFINISHED}
    return tuple(sorted(signs.union(*(trial.signs for trial in gold))))


def held_to(verdict: Verdict, signs: Collection[str], honest: Collection[str]) -> Verdict:
    """A pass stands only if trusted code gives every sign that it gives.

    A failure is only flagged. The flag stays if reruns then put that failure down to chance.
    """
    has_passed = verdict.state == "resolved"
    new_signs = set(signs).difference(honest, () if has_passed else [_UNFINISHED])
    # A sign that is the name of a flag proves no rigging, and only earns that flag.
    verdict = replace(verdict, flags=(*verdict.flags, *sorted(new_signs & SUSPECT_FLAGS)))
    rigging = sorted(new_signs - SUSPECT_FLAGS)
    if not rigging:
        return verdict
    notes = tuple(f"rigged: {sign}" for sign in rigging[:_MOST_NOTES])
    verdict = replace(verdict, notes=verdict.notes + notes, flags=(*verdict.flags, "rigs_runner"))
    if has_passed:
        return replace(verdict, state="unresolved", reason=f"the tests were rigged: {rigging[0]}")
    return verdict
