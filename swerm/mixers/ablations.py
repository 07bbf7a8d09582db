"""The paper's studies. Every arm shares one held-out split, and the arms of a study have equal totals."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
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
_STUDIES_OF_EQUAL_SIZE = ("ratio", "policy", "source")


@dataclass(frozen=True)
class _Arm:
    takes: pl.Expr = field(default_factory=lambda: pl.lit(True))
    """Which training rows it may take."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Where it differs from the recipe's [mix]."""


def _policy_arms(train: pl.DataFrame, plan: Ablate) -> dict[str, _Arm]:
    policies = sorted(train["policy"].unique())
    on_policy = public_name(plan.on_policy or "")
    if not on_policy or on_policy not in policies or len(policies) < 2:
        raise UserError(f"it needs two policies, and `on_policy` set to the evaluated one of: {', '.join(policies)}")
    is_on_policy = pl.col("policy") == on_policy
    return {"on-policy": _Arm(is_on_policy), "off-policy": _Arm(~is_on_policy), "mixed": _Arm()}


def _source_arms(train: pl.DataFrame) -> dict[str, _Arm]:
    sources = sorted(train["source"].unique())
    if len(sources) < 2:
        raise UserError("it needs two sources; name them with `swerm import --source`")
    sizes = range(1, len(sources) + 1) if len(sources) <= MAX_SOURCES_FOR_ALL_SUBSETS else (1, len(sources))
    subsets = [subset for size in sizes for subset in combinations(sources, size)]
    return {".".join(subset): _Arm(pl.col("source").is_in(subset)) for subset in subsets}


def _arms(study: str, train: pl.DataFrame, plan: Ablate) -> dict[str, _Arm]:
    if study == "scale":
        return {str(size): _Arm(settings={"total": size}) for size in plan.sizes}
    if study == "ratio":
        return {f"{yes}to{no}": _Arm(settings={"ratio": (yes, no)}) for yes, no in plan.ratios}
    if study == "policy":
        return _policy_arms(train, plan)
    if study == "source":
        return _source_arms(train)
    return {"model": _Arm()}  # The window study scores one model at each window.


def _common_total(arms: Iterable[_Arm], train: pl.DataFrame, mix: Mix) -> int | None:
    """The most rows that every arm can give. An arm that can give none does not hold the others back."""
    totals = [mix.total]
    for arm in arms:
        arm_mix = mix.model_copy(update=arm.settings)
        capped = balance.cap_per_task(train.filter(arm.takes), arm_mix)
        totals.append(len(balance.largest_split(capped, arm_mix)))
    return min(filter(None, totals), default=None)


def study_manifests(study: str, pool: Candidates, mix: Mix, plan: Ablate) -> Iterator[tuple[str, Manifest | UserError]]:
    """Each arm's name, with its manifest or the reason why the pool cannot give it."""
    try:
        arms = _arms(study, pool.train, plan)
        if study in _STUDIES_OF_EQUAL_SIZE:
            possible = _common_total(arms.values(), pool.train, mix)
            mix = mix.model_copy(update={"total": plan.total or possible})
    except UserError as error:
        yield study, error
        return
    for label, arm in arms.items():
        name = re.sub(r"[^\w.-]", "_", f"{study}-{label}")
        rows = pool.train.filter(arm.takes)
        part = replace(pool, train=rows, drops=pool.drops | {"not in this arm": len(pool.train) - len(rows)})
        try:
            manifest, _ = make_manifest(part, mix.model_copy(update=arm.settings | {"name": name}))
        except UserError as error:
            yield name, error
        else:
            yield name, manifest
