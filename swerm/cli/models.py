"""The commands that train, use and judge a reward model."""

from pathlib import Path
from typing import Literal

Server = Literal["vllm", "sglang"]


def score(
    path: str,
    /,
    *more_paths: str,
    model: str,
    out: Path = Path("scores.jsonl"),
    endpoint: str | None = None,
    server: Server = "vllm",
    max_tokens: int | None = None,
    template: Path | None = None,
    concurrency: int = 16,
    overwrite: bool = False,
) -> bool:
    """Score trajectories. A second run scores only what is missing.

    Args:
        path: A store, or anything that swerm import takes.
        model: A trained reward model, or any instruction model: a Hub id or a folder.
        endpoint: The address of a server that runs the model. Its key is read from SWERM_API_KEY.
        max_tokens: Shorten prompts to this length. Default: the model's window.
        template: A Jinja file with another verifier's prompt.
        overwrite: Drop the scores that swerm wrote at --out, and score everything again.
    """
    from swerm.stages.score import score_paths
    from swerm.verifiers.reward_model import RewardModel

    verifier = RewardModel.load(
        model, endpoint, server=server, max_tokens=max_tokens, template=template, concurrency=concurrency
    )
    return score_paths([path, *more_paths], verifier, out, overwrite=overwrite) > 0


def rerank(
    scores: Path,
    *,
    out: Path = Path("predictions.jsonl"),
    method: Literal["score", "hybrid", "vote"] = "score",
    tasks: str | None = None,
    test_command: str | None = None,
    workers: int | None = None,
    sandbox: Literal["docker", "local"] = "docker",
    overwrite: bool = False,
) -> bool:
    """Write each task's best patch as a predictions file that the official harness takes.

    Args:
        scores: The output of swerm score.
        method: The top score; DeepSWE's hybrid (tests choose in the top half); or Agentless's (tests, then a vote).
        tasks: Task rows, which give the images that the test command runs in.
        test_command: A shell command that exits with 0 for a good patch, or a folder with a TASK_ID.sh for each task.
        overwrite: Replace other predictions that swerm wrote at --out.
    """
    from swerm.recipe import Labelling, Sandboxes, with_flags
    from swerm.stages.rerank import rerank

    settings = with_flags(Labelling(), workers=workers)
    return rerank(scores, out, method, tasks, test_command, Sandboxes(kind=sandbox), settings, overwrite=overwrite) > 0


def evaluate(
    scores: Path,
    /,
    *more_scores: Path,
    json: bool = False,
    report: Path | None = None,
    column: str = "score",
    benchmark_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Judge a verifier by RM@k, AUC and ECE. Further files are compared with the first.

    Args:
        scores: Parquet, JSONL or CSV with instance_id, resolved and score.
        report: Also write one self-contained HTML page.
        column: The column of scores, such as raw_score.
        benchmark_size: Also give rates over this many tasks, with the unjudged ones as failures.
        overwrite: Replace another report that swerm wrote at --report.
    """
    from swerm.stages.evaluate import evaluate

    evaluate([scores, *more_scores], column, benchmark_size, report, json, overwrite=overwrite)
