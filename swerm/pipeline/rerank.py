"""`swerm rerank`: the best of each task's candidates, as a predictions file."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from swerm.console import Progress, say, warn
from swerm.errors import UserError
from swerm.files import write_jsonl
from swerm.labelers.checks import passes
from swerm.masking import MASK
from swerm.parallel import let_ctrl_c_interrupt
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from swerm.scoring.reranking import Candidate, choose, top_half
from swerm.scoring.tables import read_scores
from swerm.sources import load_tasks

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


def rerank(
    scores: Path,
    out: Path,
    method: str,
    tasks: str | None,
    command: str | None,
    sandbox: Sandboxes,
    settings: Labelling,
) -> None:
    if (tasks is None) != (command is None) or (method, command is None) in (("hybrid", True), ("score", False)):
        raise UserError("Give --tasks and --test-command together, with --method hybrid (which needs them) or vote.")
    rows, _ = read_scores(scores, labelled=False)
    if "patch" not in rows.columns:
        raise UserError(f"{scores} has no patches. Use the output of `swerm score`, on runs that record their patches.")
    candidates: Candidates = defaultdict(list)
    for name, patch, score in rows.drop_nulls("patch").select("instance_id", "patch", "score").rows():
        candidates[name].append(Candidate(patch, score))
    if unknown := rows["patch"].null_count():
        warn(f"{unknown:,} trajectories have no known patch, and cannot be chosen.")
    candidates = {name: [c for c in own if c.patch.strip()] or own for name, own in candidates.items()}
    if method == "hybrid":
        candidates = {name: top_half(own) for name, own in candidates.items()}
    if tasks and command:
        candidates = _tested(candidates, tasks, command, sandbox, settings)
    chosen = {name: choose(own, method).patch for name, own in sorted(candidates.items())}
    for name in (name for name, patch in chosen.items() if MASK in patch):
        warn(f"The patch for {name} has a masked secret, and may not apply. Take it from the run's own files.")
    write_jsonl(
        out, [{"instance_id": n, "model_name_or_path": f"swerm-{method}", "model_patch": p} for n, p in chosen.items()]
    )
    say(f"Rerank: wrote the best patch for {len(chosen):,} tasks to {out}.")
