"""Chooses the published verdict of each attempt.

The results file that the user gave outranks a verdict in the trajectory's own file, and that outranks the results
files that the import found.
"""

from dataclasses import dataclass, field
from pathlib import Path

from swerm.collectors.imports.files.results import Results
from swerm.collectors.imports.join.claims import Claims, Scope, Scopes
from swerm.collectors.imports.ledger import Ledger
from swerm.collectors.imports.read.attempts import Attempt

_DISAGREE = "its results files disagree; name the right one with --results"


@dataclass
class JoinedVerdicts:
    verdicts: dict[str, bool | None] = field(default_factory=dict)
    """By trajectory id. None where the results say that it was not judged. One that they pass over is absent."""
    in_doubt: set[str] = field(default_factory=set)
    """The trajectories whose results files are ambiguous or disagree."""
    given: set[str] = field(default_factory=set)
    """The trajectories whose verdict is from the file that the user gave."""

    def withdraw_failure(self, row_id: str) -> None:
        """For an attempt that did not have its chance. A success stands."""
        if self.verdicts.get(row_id) is False:
            self.verdicts[row_id] = None


def join_verdicts(
    attempts: list[Attempt], found: list[Results], given: Results | None, unread: list[Path], ledger: Ledger
) -> JoinedVerdicts:
    """`found` are the results among the import's files, and `unread` the other trajectories of the same runs."""
    joined = JoinedVerdicts()
    if not attempts:
        return joined
    claims, scopes = Claims(ledger), Scopes(attempts, unread)
    judged_runs = set()
    for results in found:
        scope = scopes.of(results)
        claims.add(results, scope, given_by_user=False)
        if all(verdict is None for verdict in results.verdicts.values()):
            ledger.note_unused(results.file, "it judges no patch")
        elif results.nearby:  # The attempts that it judges may all be among the unread.
            judged_runs.add(scope.folder)
    if given:
        asked_for = [attempt for attempt in attempts if not attempt.nearby]
        claims.add(given, Scope.of(Path(given.path.anchor), asked_for), given_by_user=True)

    for attempt in attempts:
        _choose_verdict(attempt, claims, joined, ledger)
    _withdraw_contradictions(attempts, joined, ledger)
    judged_runs |= {attempt.run for attempt in attempts if joined.verdicts.get(attempt.row.id) is not None}
    _fail_empty_patches(attempts, judged_runs, joined)
    return joined


def _choose_verdict(attempt: Attempt, claims: Claims, joined: JoinedVerdicts, ledger: Ledger) -> None:
    row_id = attempt.row.id
    strongest = claims.strongest(row_id)
    claimed = {claim.verdict for claim in strongest if claim.verdict is not None}
    is_from_user = bool(strongest) and strongest[0].strength.given_by_user
    has_own_verdict = attempt.resolved is not None
    if is_from_user and (claimed or not has_own_verdict):
        joined.verdicts[row_id] = strongest[0].verdict
        joined.given.add(row_id)
    elif has_own_verdict:
        joined.verdicts[row_id] = attempt.resolved
    elif len(claimed) > 1:
        joined.in_doubt.add(row_id)
        ledger.warn(f"{attempt.file}: {_DISAGREE}", fault=not attempt.nearby)
    elif strongest:  # Another file of the same attempt may have had a verdict of its own, which stays.
        joined.verdicts.setdefault(row_id, claimed.pop() if claimed else None)
    elif row_id in claims.ambiguous:
        joined.in_doubt.add(row_id)


def _withdraw_contradictions(attempts: list[Attempt], joined: JoinedVerdicts, ledger: Ledger) -> None:
    """Records with the same steps and patch are one row, which cannot have both of their verdicts."""
    resolved = {attempt.row.id for attempt in attempts if attempt.resolved}
    for attempt in attempts:
        row = attempt.row
        if attempt.resolved is False and row.id in resolved and row.id not in joined.given:
            joined.verdicts[row.id] = None
            ledger.warn(f"{attempt.file}: identical attempts at {row.instance_id} have opposite verdicts")


def _fail_empty_patches(attempts: list[Attempt], judged_runs: set[Path], joined: JoinedVerdicts) -> None:
    """A harness does not test an empty patch, and some write no report for one."""
    for attempt in attempts:
        if attempt.empty_patch and attempt.run in judged_runs and attempt.row.id not in joined.in_doubt:
            joined.verdicts.setdefault(attempt.row.id, False)
