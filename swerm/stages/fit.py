"""`swerm fit`: a combined verifier from labelled attempts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from swerm.outputs import Other, Output
from swerm.outputs.kinds import Kind
from swerm.records import fingerprint
from swerm.stages.attempts import by_task
from swerm.stages.score import rows_to_score
from swerm.store import Store
from swerm.verifiers.combined.fitting import Figures, examples_of, fit, measure
from swerm.verifiers.combined.other_scores import OtherScores

COMBINED = Kind("verifier", "a combined verifier", is_file=True)


@dataclass(frozen=True)
class Fitted:
    out: Path
    attempts: int
    tasks: int
    left_out: Counter[str]
    holds_out_repositories: bool
    """Otherwise there are too few of them, and tasks are held out."""
    held_out: Figures | None
    policies_held_out: Figures | None


def fit_store(
    store: Store, with_scores: Sequence[Path], out: Path, inputs: Sequence[str], *, overwrite: bool = False
) -> Fitted:
    tables = [OtherScores(path) for path in with_scores]
    rows = rows_to_score(store, inputs)
    examples = examples_of(by_task(store, rows), dict(rows.select("id", "resolved").rows()), tables)
    saved = fit(examples, tables)
    content = saved.encode()
    other: Other = "replace" if overwrite else "refuse"
    with Output(out, COMBINED, fingerprint(content), inputs=[*inputs, *with_scores], other=other) as output:
        output.staging.write_bytes(content)
        output.commit()
    return Fitted(
        out=out,
        attempts=len(examples.resolved),
        tasks=len(saved.trained_on),
        left_out=examples.left_out,
        holds_out_repositories=examples.holds_out_repositories,
        held_out=measure(examples),
        policies_held_out=measure(examples, hold_out_policies=True),
    )
