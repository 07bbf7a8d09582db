"""The paper's studies. Every arm shares one held-out split, and the arms of a study have equal totals."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import polars as pl

from swerm.errors import UserError
from swerm.mixers import balance
from swerm.mixers.mix import Candidates, make_manifest
from swerm.recipe import Ablate, Mix
from swerm.store.manifest import Manifest
from swerm.support.names import public_name

MAX_SOURCES_FOR_ALL_SUBSETS = 4
Arms = dict[str, tuple[pl.Expr, dict[str, Any]]]
"""By name: which rows an arm may take, and its own settings."""


def _arms(study: str, pool: Candidates, plan: Ablate) -> Arms:
    every = pl.lit(True)
    if study == "scale":
        return {str(size): (every, {"total": size}) for size in plan.sizes}
    if study == "ratio":
        return {f"{yes}to{no}": (every, {"ratio": (yes, no)}) for yes, no in plan.ratios}
    if study == "policy":
        policies = sorted(pool.train["policy"].unique())
        on_policy = public_name(plan.on_policy or "")
        if not on_policy or on_policy not in policies or len(policies) < 2:
            raise UserError(
                f"it needs two policies, and `on_policy` set to the evaluated one of: {', '.join(policies)}"
            )
        own = pl.col("policy") == on_policy
        return {"on-policy": (own, {}), "off-policy": (~own, {}), "mixed": (every, {})}
    if study == "source":
        sources = sorted(pool.train["source"].unique())
        if len(sources) < 2:
            raise UserError("it needs two sources; name them with `swerm import --source`")
        sizes = range(1, len(sources) + 1) if len(sources) <= MAX_SOURCES_FOR_ALL_SUBSETS else (1, len(sources))
        subsets = [subset for size in sizes for subset in combinations(sources, size)]
        return {".".join(subset): (pl.col("source").is_in(subset), {}) for subset in subsets}
    return {"model": (every, {})}  # The window study scores one model at each window.


def study_manifests(study: str, pool: Candidates, mix: Mix, plan: Ablate) -> Iterator[tuple[str, Manifest | UserError]]:
    """Each arm's name, with its manifest or the reason why the pool cannot give it."""
    try:
        arms = {
            re.sub(r"[^\w.-]", "_", f"{study}-{name}"): (pool.train.filter(rows), mix.model_copy(update=settings))
            for name, (rows, settings) in _arms(study, pool, plan).items()
        }
        equal = {}
        if study in ("ratio", "policy", "source"):
            sizes = [len(balance.largest(balance.cap(rows, own), own)) for rows, own in arms.values()]
            equal["total"] = plan.total or min([*filter(None, [*sizes, mix.total])], default=None)
    except UserError as error:
        yield study, error
        return
    for name, (rows, own) in arms.items():
        part = replace(pool, train=rows, drops=pool.drops | {"not in this arm": len(pool.train) - len(rows)})
        try:
            yield name, make_manifest(part, own.model_copy(update=equal | {"name": name}))[0]
        except UserError as error:
            yield name, error
