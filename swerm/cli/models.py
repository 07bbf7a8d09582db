"""The commands that use a verifier, and the one that fits a combined verifier."""

from pathlib import Path
from typing import Literal

from swerm.cli.looking import FilterFlags
from swerm.errors import UserError
from swerm.records import SandboxKind
from swerm.support.filters import NO_FILTERS

Server = Literal["vllm", "sglang", "chat"]


def score(
    path: str,
    /,
    *more_paths: str,
    model: str | None = None,
    out: Path = Path("scores.jsonl"),
    endpoint: str | None = None,
    server: Server = "vllm",
    max_tokens: int | None = None,
    template: Path | None = None,
    concurrency: int = 16,
    with_scores: tuple[Path, ...] = (),
    overwrite: bool = False,
    filters: FilterFlags = NO_FILTERS,
) -> bool:
    """Score attempts. A second run scores only what is missing.

    Args:
        path: A store, a predictions file, or anything that swerm import takes.
        more_paths: Further runs or predictions files.
        model: A trained reward model or any instruction model, as a Hub id or a folder; or the file of swerm fit.
            Default: the built-in verifier, which compares each task's attempts with each other.
        out: The file of scores, in JSON Lines.
        endpoint: The address of a server that runs the model. Its key is read from SWERM_API_KEY.
        server: The kind of server. chat is any OpenAI-compatible endpoint with log-probabilities, such as llama.cpp.
        max_tokens: Shorten prompts to this length. Default: the model's window.
        template: A Jinja file with another verifier's prompt.
        concurrency: How many requests the server gets at once.
        with_scores: For a combined verifier: another verifier's scores of these attempts, once for each in the fit.
        overwrite: Drop the scores that swerm wrote at --out, and score everything again.
    """
    from swerm.display.score import show_reading, show_scored
    from swerm.stages.attempts import open_attempts
    from swerm.stages.score import check_out, score_store
    from swerm.verifiers.reward_model import RewardModel

    check_out(out)
    verifier = RewardModel.load(
        model,
        endpoint,
        server=server,
        max_tokens=max_tokens,
        template=template,
        concurrency=concurrency,
        with_scores=with_scores,
    ).verifier
    _ = verifier.fingerprint  # It asks the server, whose fault must show before a long import.
    paths = [path, *more_paths]
    with open_attempts(paths, needs_steps=verifier.needs_steps) as (store, reading):
        show_reading(reading)
        scored = score_store(store, verifier, out, [*paths, *with_scores], filters, overwrite=overwrite)
    show_scored(scored)
    return bool(reading.failures or scored.errors)


def rerank(
    *paths: str,
    scores: Path | None = None,
    model: str | None = None,
    with_scores: tuple[Path, ...] = (),
    out: Path = Path("predictions.jsonl"),
    method: Literal["score", "hybrid", "vote"] = "score",
    tasks: str | None = None,
    test_command: str | None = None,
    workers: int | None = None,
    sandbox: SandboxKind = "docker",
    overwrite: bool = False,
) -> bool:
    """Write each task's best patch as a predictions file that the official harness takes.

    Args:
        paths: Predictions files, runs or a store; or one table of scores, such as the output of swerm score.
        scores: A table of scores, in place of any paths.
        model: The verifier, as for swerm score. Default: the built-in one, which needs no training.
        with_scores: For a combined verifier: another verifier's scores of these attempts, once for each in the fit.
        out: The predictions file. It is JSON Lines, or one list if its name ends in .json.
        method: The top score; DeepSWE's hybrid (tests choose in the top half); or Agentless's (tests, then a vote).
        tasks: Task rows, which give the images that the test command runs in.
        test_command: A shell command that exits with 0 for a good patch, or a folder with a TASK_ID.sh for each task.
        workers: How many test commands run at once.
        sandbox: Where the test command runs.
        overwrite: Replace other predictions that swerm wrote at --out.
    """
    from swerm.display.rerank import show_reranked
    from swerm.display.score import show_errors, show_reading
    from swerm.recipe import Labelling, Sandboxes, with_flags
    from swerm.stages import rerank as stage
    from swerm.stages.attempts import open_attempts
    from swerm.stages.rerank_tests import Testing
    from swerm.verifiers.reward_model import RewardModel

    settings = with_flags(Labelling(), workers=workers)
    testing = Testing(tasks, test_command, Sandboxes(kind=sandbox), settings) if tasks and test_command else None
    stage.check_method(method, tasks, test_command)
    inputs = [*paths, *([str(scores)] if scores else [])]
    if not inputs:
        raise UserError("Give predictions files, runs, a store, or a table of scores.")
    table = scores or next(map(Path, filter(stage.is_score_table, paths)), None)
    if table and (len(inputs) > 1 or model or with_scores):
        raise UserError(f"{table} is read as a table of scores, which goes alone: with no other path and no --model.")

    failures = 0
    if table:
        lines = stage.lines_of_table(table)
    else:
        verifier = RewardModel.load(model, with_scores=with_scores).verifier
        with open_attempts(paths, needs_steps=verifier.needs_steps) as (store, reading):
            show_reading(reading)
            lines, errors = stage.lines_of_store(store, verifier, paths)
        show_errors(errors)
        failures = reading.failures + errors.total()
    done = stage.rerank(lines, out, [*inputs, *with_scores], method, testing, overwrite=overwrite)
    show_reranked(done)
    return bool(failures or done.lost)


def fit(
    path: str,
    /,
    *more_paths: str,
    with_scores: tuple[Path, ...] = (),
    out: Path = Path("verifier.json"),
    overwrite: bool = False,
) -> bool:
    """Fit a calibrated verifier on labelled attempts, in seconds and with no GPU. Use it as --model.

    Args:
        path: A store, runs, or a predictions file whose rows have `resolved`.
        more_paths: Further runs or predictions files.
        with_scores: Another verifier's scores of these attempts, to combine with agreement. It can be repeated.
        out: The verifier's file.
        overwrite: Replace another verifier that swerm wrote at --out.
    """
    from swerm.display.fit import show_fitted
    from swerm.display.score import show_reading
    from swerm.stages.attempts import open_attempts
    from swerm.stages.fit import fit_store

    paths = [path, *more_paths]
    with open_attempts(paths) as (store, reading):
        show_reading(reading)
        fitted = fit_store(store, with_scores, out, paths, overwrite=overwrite)
    show_fitted(fitted)
    return reading.failures > 0
