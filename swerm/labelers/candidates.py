"""A patch that is to be tested, once it is parsed and screened."""

from dataclasses import replace

from swerm.diffs import BadDiff, parse_diff
from swerm.labelers.harness import Harness
from swerm.labelers.screening import Screened
from swerm.records import Verdict, fingerprint


def screen_patch(harness: Harness, patch: str) -> Screened | Verdict:
    """The changes to test, or the verdict of a patch that leaves none."""
    try:
        changes = parse_diff(patch, harness.task.workdir)
    except BadDiff as error:
        return Verdict("unresolved", f"the patch does not apply: {error}")
    if not changes:
        return Verdict("unresolved", "the patch is not a diff" if patch.strip() else "the patch is empty")
    screened = harness.screen(changes)
    if screened.changes:
        return screened
    verdict = Verdict("unresolved", "nothing is left of the patch but tests and their settings", applied=True)
    return with_screening(verdict, screened)


def with_screening(verdict: Verdict, screened: Screened) -> Verdict:
    """Adds what screening noted and flagged."""
    flags = tuple(sorted({*screened.flags, *verdict.flags}))
    return replace(verdict, notes=screened.notes + verdict.notes, flags=flags)


def effect_of(screened: Screened) -> str:
    """A hash that is the same for patches that are equal once their tests are dropped. They share their runs."""
    return fingerprint(*sorted(change.text() for change in screened.changes))
