"""`make bench-finetune`: SmolLM2-135M-Instruct trained on the real runs, beside scorers that take shortcuts.

All are fitted on the same training rows, and judged on the same rows of held-out repositories.
"""

import tempfile
from pathlib import Path

import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.common import SWERM, real_store, timed
from swerm.display.console import table
from swerm.evaluation.bootstrap import with_interval
from swerm.evaluation.figures import evaluate
from swerm.prompt import Renderer
from swerm.records import Trajectory
from swerm.store import Store
from tests.factories import SMOL
from tests.recipes import write_recipe

HELD_OUT = ["matplotlib/matplotlib", "pytest-dev/pytest", "sphinx-doc/sphinx"]
MIX = {"max_tokens": 768, "too_long": "shorten", "total": 360, "validation_repos": HELD_OUT}
TRAIN = {"model": SMOL, "batch_size": 8, "learning_rate": 5e-5}


def shortcuts(train, held_out):
    """Each scorer's scores for the held-out rows. They see whole trajectories, where the model sees shortened ones."""
    found = Store(real_store()).find(Trajectory, "id", [*train["trajectory_id"], *held_out["trajectory_id"]])
    texts = {trajectory.id: Renderer().render(trajectory)[-1]["content"] for trajectory in found}
    fitted, judged = ([texts[name] for name in rows["trajectory_id"]] for rows in (train, held_out))
    words = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression())
    words.fit([text[-8000:] for text in fitted], train["resolved"])
    rates = dict(train.group_by("policy").agg(pl.col("resolved").mean()).rows())
    return {
        "Each policy's resolve rate": [rates.get(policy, 0.5) for policy in held_out["policy"]],
        "Shorter is better": [1 / (1 + len(text) / 60_000) for text in judged],
        "TF-IDF of the last 8,000 characters": words.predict_proba([text[-8000:] for text in judged])[:, 1],
    }


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        recipe = write_recipe(folder, store=real_store(), mix=MIX, train=TRAIN)
        print(timed(SWERM, "build", recipe).output)
        run = timed(SWERM, "train", recipe)
        train = pl.read_parquet(folder / "dataset/default/train-*.parquet")
        held_out = pl.read_ndjson(folder / "model/evaluation/scores.jsonl")
    print(f"{run.seconds / 60:.0f} minutes, {run.peak_mb:,.0f} MB; {len(held_out)} held-out rows report")
    lines = []
    for scorer, scores in {"SmolLM2, fine-tuned": held_out["score"], **shortcuts(train, held_out)}.items():
        figures = evaluate(held_out.with_columns(score=pl.Series(scores))).figures
        *_, best = figures["pooled"]["rm_at_k"].values()
        area = with_interval(figures["auc"], figures["intervals"]["auc"])
        lines.append([scorer, area, figures["auc_within_policy"], best, figures["ece"]])
    table(["Scorer", "AUC", "Within a policy", "Best of all a task's attempts", "ECE"], lines)
    print(f"A random choice: {figures['pooled']['rm_at_k']['1']:.3f}")


if __name__ == "__main__":
    main()
