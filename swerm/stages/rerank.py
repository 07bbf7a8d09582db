"""`swerm rerank`: the best of each task's candidates, as a predictions file."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from swerm.display.console import say, warn
from swerm.errors import UserError
from swerm.evaluation.tables import read_scores
from swerm.labelers.checks import passes
from swerm.outputs import Other, Output, kinds
from swerm.recipe import Labelling, Sandboxes
from swerm.records import fingerprint
from swerm.sandboxes import open_engine
from swerm.sources import load_tasks
from swerm.support.masking import MASK
from swerm.support.parallel import let_ctrl_c_interrupt
from swerm.support.progress import Progress
from swerm.verifiers.reranking import Candidate, choose, top_half

Candidates = dict[str, list[Candidate]]


def _command_for(task: str, command: str) -> str:
    """`command` itself or, if it names a folder, the task's own script in there."""
    return Path(command, f"{task}.sh").read_text("utf-8-sig") if os.path.isdir(command) else command  # noqa: PTH112


def _tested(candidates: Candidates, tasks: str, command: str, sandbox: Sandboxes, settings: Labelling) -> Candidates:
    known = load_tasks(tasks, candidates.__contains__).tasks
    if lacking := sorted(candidates.keys() - known.keys()):
        warn(f"{len(lacking):,} tasks, such as {lacking[0]}, are not in {tasks}. They are chosen without tests.")
    jobs = {(name, c.patch) for name in known if len(candidates[name]) > 1 for c in candidates[name]}
    ordered = sorted(jobs, key=lambda job: (known[job[0]].image, job))
    progress, pool, passed = Progress("Testing", len(jobs)), ThreadPoolExecutor(settings.workers), {}

    def test(job: tuple[str, str]) -> bool:
        return passes(engine, known[job[0]], _command_for(job[0], command), job[1], settings.max_seconds)

    with open_engine(sandbox, settings.workers) as engine:
        let_ctrl_c_interrupt()
        try:
            for job, result in zip(ordered, pool.map(test, ordered), strict=True):
                passed[job] = result
                progress.advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    say(f"The test command passes with {sum(passed.values()):,} of {len(passed):,} patches.")
    return {
        name: [replace(c, passes=passed.get((name, c.patch), True)) for c in own] for name, own in candidates.items()
    }


def _candidates(rows: pl.DataFrame) -> tuple[Candidates, list[str]]:
    """Each task's patches that can be submitted, and the tasks that masks have left with none."""
    if unknown := rows["patch"].null_count():
        warn(f"{unknown:,} trajectories have no known patch, and cannot be chosen.")
    everything: Candidates = defaultdict(list)
    for name, patch, score in rows.drop_nulls("patch").select("instance_id", "patch", "score").rows():
        everything[name].append(Candidate(patch, score))
    candidates, lost = {}, []
    for name, own in sorted(everything.items()):
        edits = [candidate for candidate in own if candidate.patch.strip()]
        # A mask makes a patch fail to apply, or write the mask into the code.
        whole = [candidate for candidate in edits if MASK not in candidate.patch]
        if len(whole) < len(edits):
            outcome = "The best of the others is chosen" if whole else "It gets no prediction"
            warn(f"{name}: {len(edits) - len(whole):,} of {len(edits):,} patches hold a masked secret. {outcome}.")
        if whole or not edits:
            candidates[name] = whole or own
        else:
            lost.append(name)
    return candidates, lost


def _predictions(candidates: Candidates, method: str) -> bytes:
    lines = [
        {"instance_id": name, "model_name_or_path": f"swerm-{method}", "model_patch": choose(own, method).patch}
        for name, own in candidates.items()
    ]
    return msgspec.json.Encoder().encode_lines(lines)


def rerank(
    scores: Path,
    out: Path,
    method: str,
    tasks: str | None,
    command: str | None,
    sandbox: Sandboxes,
    settings: Labelling,
    *,
    overwrite: bool = False,
) -> int:
    """Returns the number of tasks whose only patches hold a masked secret."""
    if (tasks is None) != (command is None) or (method, command is None) in (("hybrid", True), ("score", False)):
        raise UserError("Give --tasks and --test-command together, with --method hybrid (which needs them) or vote.")
    rows, _ = read_scores(scores, labelled=False)
    if "patch" not in rows.columns or rows["patch"].is_null().all():
        raise UserError(f"{scores} has no patches. Use the output of `swerm score`, on runs that record their patches.")
    candidates, lost = _candidates(rows)
    if method == "hybrid":
        candidates = {name: top_half(own) for name, own in candidates.items()}
    # With no tests, the result itself is the key. Tests take long, so their output is claimed before they run.
    key = fingerprint(candidates, method, tasks, command) if command else fingerprint(_predictions(candidates, method))
    other: Other = "replace" if overwrite else "refuse"
    with Output(out, kinds.PREDICTIONS, key, inputs=[scores, tasks], other=other) as output:
        if tasks and command:
            candidates = _tested(candidates, tasks, command, sandbox, settings)
        output.staging.write_bytes(_predictions(candidates, method))
        output.commit()
    say(f"Rerank: wrote the best patch for {len(candidates):,} tasks to {out}.")
    if lost:
        warn(f"{len(lost):,} tasks have no prediction because of masks. Take their patches from the runs' own files.")
    return len(lost)
