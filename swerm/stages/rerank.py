"""`swerm rerank`: the best of each task's candidates, as a predictions file."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from swerm.errors import UserError
from swerm.evaluation.tables import read_scores
from swerm.outputs import Other, Output, kinds
from swerm.records import fingerprint
from swerm.stages.predictions_files import ARCHIVE_SUFFIXES, first_item
from swerm.stages.rerank_tests import Testing, run_tests
from swerm.stages.score import rows_to_score, score_rows
from swerm.store import Store
from swerm.support.hub import hub_id
from swerm.support.masking import MASK
from swerm.support.task_ids import canonical_id
from swerm.verifiers.against_chance import AgainstChance, JudgedPick, against_chance
from swerm.verifiers.reranking import Candidate, choose, top_half
from swerm.verifiers.score_file import Line
from swerm.verifiers.verifier import Verifier

logger = logging.getLogger(__name__)

_SUFFIXES_OF_RUNS = {".traj", *ARCHIVE_SUFFIXES}


@dataclass(frozen=True)
class Pick:
    """A line of the predictions file. A harness reads the first three fields."""

    instance_id: str
    model_name_or_path: str
    model_patch: str | None
    trajectory_id: str | None
    policy: str | None
    run: str | None
    confidence: float
    """The winner's score."""
    candidates: int


@dataclass(frozen=True)
class Reranked:
    out: Path
    picks: list[Pick]
    calibrated: bool
    lost: list[str]
    """The tasks whose only patches hold a masked secret."""
    unknown_patches: int
    """The attempts that could not be chosen, since their patch is unknown and a rival's is not."""
    passed: list[bool] | None
    """The result of each run of the test command, if there is one."""
    against_chance: AgainstChance | None
    """Over the tasks with a choice at which every attempt has a verdict."""
    trained_on: int
    """The picks at tasks that the verifier was trained on."""


def check_method(method: str, tasks: str | None, test_command: str | None) -> None:
    has_tests = bool(tasks and test_command)
    has_half = bool(tasks or test_command) and not has_tests
    if has_half or (method == "hybrid" and not has_tests) or (method == "score" and has_tests):
        raise UserError("Give --tasks and --test-command together, with --method hybrid (which needs them) or vote.")


def is_score_table(location: str) -> bool:
    """A file that is neither JSON, Parquet nor an archive is taken for a table too, such as CSV."""
    path = Path(location)
    if "://" in location or hub_id(location) or path.is_dir() or not _SUFFIXES_OF_RUNS.isdisjoint(path.suffixes):
        return False
    if not path.is_file():
        return path.exists()  # A pipe can be read only once.
    row = first_item(path)
    if not isinstance(row, Mapping):
        return True
    names = {str(name).strip().lower() for name in row}
    if "score" not in names:
        return False
    return "patch" in names or names.isdisjoint({"messages", "model_patch"})


def lines_of_table(path: Path) -> list[Line]:
    rows, _ = read_scores(path, labelled=False)
    names_attempts = "trajectory_id" in rows.columns
    if "patch" not in rows.columns or (rows["patch"].is_null().all() and not names_attempts):
        raise UserError(f"{path} has no patches. Use the output of `swerm score`, or give the runs themselves.")
    return rows.to_dicts()


def lines_of_store(store: Store, verifier: Verifier, inputs: Sequence[str | Path]) -> tuple[list[Line], Counter[str]]:
    """Scores every attempt. Also gives how many got no score, by the error's message."""
    rows = rows_to_score(store, inputs)
    verdicts = dict(rows.select("id", "resolved").rows())
    lines = []
    errors: Counter[str] = Counter()
    for outcome in score_rows(store, rows, rows, verifier, {}):
        if outcome.line is None:
            errors[outcome.error] += 1
        else:
            lines.append(outcome.line | {"resolved": verdicts[outcome.trajectory_id], "issue": "", "excerpt": ""})
    if not lines:
        raise UserError(f"No attempt got a score. {next(iter(errors))}")
    return sorted(lines, key=lambda line: line["trajectory_id"]), errors


def _by_task(lines: Sequence[Line]) -> dict[str, list[Candidate]]:
    """A task goes by the spelling of its id that most of its attempts have."""
    candidates = defaultdict(list)
    for number, line in enumerate(lines):
        if not line["instance_id"]:
            raise UserError(f"The attempt {line['trajectory_id']} names no task, so it has no place in predictions.")
        candidates[canonical_id(line["instance_id"])].append(Candidate(line.get("patch"), line["score"], number))
    named = {}
    for own in candidates.values():
        spellings = Counter(sorted(lines[candidate.number]["instance_id"] for candidate in own))
        named[spellings.most_common(1)[0][0]] = own
    return dict(sorted(named.items()))


def _eligible(task: str, candidates: list[Candidate]) -> list[Candidate]:
    """Those that can be submitted. Where no patch is known, the pick still names the best attempt."""
    known = [candidate for candidate in candidates if candidate.patch is not None]
    edits = [candidate for candidate in known if candidate.patch and candidate.patch.strip()]
    if not edits:
        return known or candidates
    # A mask makes a patch fail to apply, or write the mask into the code.
    whole = [candidate for candidate in edits if MASK not in str(candidate.patch)]
    if len(whole) < len(edits):
        outcome = "The best of the others is chosen" if whole else "It gets no prediction"
        logger.warning(
            f"{task}: {len(edits) - len(whole):,} of {len(edits):,} patches hold a masked secret. {outcome}."
        )
    return whole


def _key(candidates: dict[str, list[Candidate]], method: str, testing: Testing | None) -> str:
    """With no tests, the chosen patches are the key. Tests take long, so their output is claimed before they run."""
    if testing:
        return fingerprint(candidates, method, testing.tasks, testing.command)
    predictions = [
        {"instance_id": task, "model_name_or_path": f"swerm-{method}", "model_patch": choose(own, method).patch}
        for task, own in candidates.items()
    ]
    return fingerprint(msgspec.json.Encoder().encode_lines(predictions))


def _pick(task: str, method: str, line: Line, candidates: int) -> Pick:
    return Pick(
        instance_id=task,
        model_name_or_path=f"swerm-{method}",
        model_patch=line.get("patch"),
        trajectory_id=line.get("trajectory_id"),
        policy=line.get("policy"),
        run=line.get("run"),
        confidence=round(line["score"], 4),
        candidates=candidates,
    )


def _encoded(picks: list[Pick], out: Path) -> bytes:
    """The official harness chooses its reader by the file's name."""
    if out.suffix == ".json":
        return msgspec.json.format(msgspec.json.encode(picks))
    return msgspec.json.Encoder().encode_lines(picks)


def _judge(
    winners: dict[str, Candidate], everyone: dict[str, list[Candidate]], lines: Sequence[Line]
) -> AgainstChance | None:
    """This is the only place that reads verdicts, and it runs after the picks are written."""
    judged = []
    for task, winner in winners.items():
        # A random pick could not submit an unknown patch either, so such attempts must not make the pick look good.
        rivals = [one for one in everyone[task] if one.patch is not None] or everyone[task]
        verdicts = [lines[rival.number].get("resolved") for rival in rivals]
        if len(verdicts) > 1 and None not in verdicts:
            judged.append(JudgedPick(lines[winner.number]["resolved"], list(map(bool, verdicts)), winner.score))
    return against_chance(judged) if judged else None


def rerank(
    lines: Sequence[Line],
    out: Path,
    inputs: Sequence[str | Path],
    method: str = "score",
    testing: Testing | None = None,
    *,
    overwrite: bool = False,
) -> Reranked:
    """`lines` have each attempt's task, patch and score."""
    everyone = _by_task(lines)
    eligible = {task: _eligible(task, own) for task, own in everyone.items()}
    candidates = {task: top_half(own) if method == "hybrid" else own for task, own in eligible.items() if own}

    other: Other = "replace" if overwrite else "refuse"
    read = [*inputs, testing.tasks] if testing else inputs
    with Output(out, kinds.PREDICTIONS, _key(candidates, method, testing), inputs=read, other=other) as output:
        passed = run_tests(candidates, testing) if testing else {}
        winners = {}
        for task, own in candidates.items():
            tested = [replace(one, passes=passed.get((task, one.patch or ""), True)) for one in own]
            winners[task] = choose(tested, method)
        picks = [_pick(task, method, lines[winner.number], len(everyone[task])) for task, winner in winners.items()]
        output.staging.write_bytes(_encoded(picks, out))
        output.commit()

    with_patch = [task for task, winner in winners.items() if winner.patch is not None]
    return Reranked(
        out=out,
        picks=picks,
        calibrated=all(line.get("calibrated") for line in lines),
        lost=sorted(everyone.keys() - winners.keys()),
        unknown_patches=sum(one.patch is None for task in with_patch for one in everyone[task]),
        passed=list(passed.values()) if testing else None,
        against_chance=_judge(winners, everyone, lines),
        trained_on=sum(bool(lines[winner.number].get("trained_on")) for winner in winners.values()),
    )
