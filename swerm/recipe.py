"""The recipe: one TOML file that describes the data and the model. Its defaults are the paper's settings."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from swerm.errors import UserError
from swerm.records import SandboxKind, fingerprint
from swerm.support.hub import hub_id
from swerm.support.parallel import cores

PAPER_MODEL = "Qwen/Qwen3-30B-A3B-Instruct-2507"
MAX_RECIPE_BYTES = 4 << 20


def _beside_recipe(value: str, info: ValidationInfo) -> str:
    return value if "://" in value or not info.context else str(info.context / Path(value).expanduser())


def _path_or_name(value: str, info: ValidationInfo) -> str:
    path = _beside_recipe(value, info)
    return value if (hub_id(value) or value.endswith("k_base")) and not Path(path).exists() else path


LocalPath = Annotated[str, AfterValidator(_beside_recipe)]
PathOrHubId = Annotated[str, AfterValidator(_path_or_name)]
Count = Annotated[int, Field(gt=0, lt=2**31)]
CountOrZero = Annotated[int, Field(ge=0, lt=2**31)]
_EMPTY_TABLE: Any = {}
Split = Literal["train", "test"]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _choice_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        hint = cls.model_fields[str(info.field_name)].annotation
        is_choice = Literal in map(get_origin, [hint, *get_args(hint)])
        return value.strip().lower() if is_choice and isinstance(value, str) else value


class Source(Section):
    """A set of tasks to roll out on, or to label imported patches with."""

    name: str
    tasks: PathOrHubId
    split: Split = "train"
    policies: tuple[str, ...] | None = None
    samples: CountOrZero | None = None
    instance_ids: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    limit: Count | None = None
    network: bool | None = None


class Policy(Section):
    name: str
    model: str = ""
    endpoint: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    script: LocalPath | None = None
    scaffold: Name = "mini-swe-agent"
    scaffold_version: str | None = None
    scaffold_folder: LocalPath | None = None
    scaffold_config: LocalPath | None = None
    scaffold_command: str | None = None
    actions: Literal["tools", "text"] = "tools"
    temperature: NonNegativeFloat = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: Count | None = None
    context_tokens: Count | None = None
    concurrency: Count = 8
    usd_per_million: tuple[NonNegativeFloat, NonNegativeFloat] | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not (self.model or self.script):
            raise ValueError("a policy needs a `model`")
        return self

    @property
    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)

    @property
    def fingerprint(self) -> str:
        """What makes rollouts interchangeable. The endpoint, key, price and concurrency do not."""
        return fingerprint(self.name, self.model, self.actions, sorted(self.sampling.items()))


class Import(Section):
    path: PathOrHubId
    policy: str | None = None
    source: str | None = None
    results: LocalPath | None = None
    split: Split = "train"


class Collect(Section):
    samples: CountOrZero = 4
    max_steps: Count = 100
    max_seconds: Count = 3600
    command_seconds: Count = 120
    request_seconds: PositiveFloat = 600
    retries: CountOrZero = 8
    network: bool = False
    tasks_per_run: Count | None = None
    give_up_after: Count | None = None
    budget_usd: PositiveFloat | None = None
    budget_tokens: Annotated[int, Field(gt=0)] | None = None


class Sandboxes(Section):
    kind: SandboxKind = "docker"
    memory_gb: PositiveFloat = 16
    processes: Count = 4096
    mirror: str | None = None
    disk_gb: PositiveFloat = 200


class Labelling(Section):
    workers: Count = Field(default_factory=cores)
    pass_to_pass: bool = True
    gold_runs: Count = 1
    max_seconds: PositiveFloat = 1800
    min_seconds: PositiveFloat = 60
    network: Literal["when-needed", "never"] = "when-needed"


class Mix(Section):
    out: LocalPath = "dataset"
    name: Name = "default"
    tokenizer: PathOrHubId | None = None
    max_tokens: Count = 262_144
    renderer: Literal[1, 2] | None = None
    too_long: Literal["drop", "shorten"] = "drop"
    ratio: tuple[Count, Count] | Literal["natural"] = (2, 1)
    total: Count | None = None
    per_task: Count | None = None
    balance_within: Literal["policy", "scaffold", "task"] | None = None
    policy_weights: dict[str, NonNegativeFloat] = {}
    source_weights: dict[str, NonNegativeFloat] = {}
    scaffold_weights: dict[str, NonNegativeFloat] = {}
    drop_unsolved_tasks: bool = True
    keep_flagged: bool = False
    split_by: Literal["repo", "task"] = "repo"
    validation_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    validation_repos: tuple[str, ...] = ()
    exclude: tuple[PathOrHubId, ...] = ()
    exclude_by: Literal["task", "repo"] = "task"
    pool: bool = False

    @model_validator(mode="after")
    def _can_be_balanced(self) -> Self:
        if self.balance_within == "task" and (self.policy_weights or self.source_weights or self.scaffold_weights):
            raise ValueError('weights cannot be kept together with balance_within = "task": drop one of them')
        return self


class Ablate(Section):
    out: LocalPath = "ablations"
    studies: tuple[Literal["scale", "ratio", "policy", "source", "window"], ...] = (
        "scale",
        "ratio",
        "policy",
        "source",
        "window",
    )
    sizes: tuple[Count, ...] = (500, 1000, 2000, 5000, 10_000, 25_000, 50_000, 100_000)
    ratios: tuple[tuple[Count, Count], ...] = ((2, 1), (1, 1), (1, 2), (1, 4), (1, 8))
    on_policy: str | None = None
    windows: tuple[Count, ...] = (16_384, 32_768, 65_536, 131_072, 262_144)
    total: Count | None = None


class Publish(Section):
    repo_id: str
    private: bool = True
    collapse_share: Annotated[float, Field(ge=0, le=1)] = 0.5


class Cluster(Section):
    address: str = "auto"
    tasks_per_job: Count = 64


class Train(Section):
    model_config = ConfigDict(allow_inf_nan=False)

    model: PathOrHubId = PAPER_MODEL
    out: LocalPath = "model"
    batch_size: Count = 128
    epochs: Count = 1
    max_steps: Count | None = None
    learning_rate: PositiveFloat = 7e-6
    final_rate_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    warmup_share: Annotated[float, Field(ge=0, lt=1)] = 0.03
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat = 1.0
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    lora_rank: Count | None = None
    merge_lora: bool = False
    shard: bool = True
    context_parallel: Count = 1
    recompute: Literal["auto", "never", "always", "offload"] = "auto"
    gpus: Count | None = None
    nodes: Count = 1
    launcher: str | None = None
    gpu_memory_gb: PositiveFloat | None = None
    device: Literal["auto", "cpu"] = "auto"
    save_every: Count = 50
    eval_every: Count = 100
    eval_rows: Count = 512
    trackers: tuple[str, ...] = ()


class Recipe(Section):
    note: str = ""
    goal: Literal["dataset", "pass@1"] = "dataset"
    store: LocalPath = "store"
    seed: int = 0
    sources: tuple[Source, ...] = ()
    policies: tuple[Policy, ...] = ()
    imports: tuple[Import, ...] = ()
    collect: Collect = _EMPTY_TABLE
    sandbox: Sandboxes = _EMPTY_TABLE
    label: Labelling = _EMPTY_TABLE
    mix: Mix = _EMPTY_TABLE
    ablate: Ablate | None = None
    publish: Publish | None = None
    train: Train | None = None
    ray: Cluster | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [policy.name for policy in self.policies]
        for kind, given in (("policies", names), ("sources", [source.name for source in self.sources])):
            if len(set(given)) < len(given):
                raise ValueError(f"two {kind} have the same name")
        for source in self.sources:
            unknown = set(source.policies or ()) - set(names)
            if unknown:
                raise ValueError(f"source {source.name} names the policy {min(unknown)}, which is not defined")
            for policy in self.policies_of(source):
                if policy.temperature == 0 and self.samples_of(source) > 1:
                    raise ValueError(
                        f"policy {policy.name} is greedy, so its samples of a task in {source.name} would be alike: "
                        "raise its temperature, or set samples = 1"
                    )
        return self

    @model_validator(mode="after")
    def _suits_its_goal(self) -> Self:
        if self.goal == "pass@1" and not (self.sources and self.policies):
            raise ValueError('goal = "pass@1" needs [[sources]] and [[policies]]')
        if self.goal == "pass@1" and (self.publish or self.train or self.ablate):
            raise ValueError('goal = "pass@1" builds no data set, so it takes no [publish], [train] or [ablate]')
        return self

    def policies_of(self, source: Source) -> list[Policy]:
        return [policy for policy in self.policies if source.policies is None or policy.name in source.policies]

    def samples_of(self, source: Source) -> int:
        return self.collect.samples if source.samples is None else source.samples

    def network_of(self, source: Source) -> bool:
        """Whether agents may have a network on this source's tasks."""
        return self.collect.network if source.network is None else source.network

    @property
    def tokenizer(self) -> str:
        return self.mix.tokenizer or (self.train.model if self.train else PAPER_MODEL)


S = TypeVar("S", bound=Section)


def load_recipe(path: str | Path) -> Recipe:
    path = Path(path)
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_RECIPE_BYTES >> 20} MiB")
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Name a recipe file; `swerm example DIR` writes one.") from None
    except RecursionError:
        raise UserError(f"{path} is nested deeper than the limit of about 500 levels.") from None
    except ValueError as error:
        raise UserError(f"{path} is not a TOML recipe in UTF-8: {error}") from None
    if not values:
        raise UserError(f"{path} is empty. docs/recipe.md lists a recipe's keys; `swerm example DIR` writes one.")
    return _checked(Recipe, values, f"{path}: ", path.resolve().parent)


def with_flags(section: S, **flags: Any) -> S:
    """The section with those flags that were given."""
    return _checked(type(section), vars(section) | {name: value for name, value in flags.items() if value is not None})


def _checked(kind: type[S], values: dict[str, Any], prefix: str = "", folder: Path | None = None) -> S:
    try:
        return kind.model_validate(values, context=folder)
    except ValidationError as error:
        problems = [_explain(kind, e["loc"], e["type"], e["msg"]) for e in error.errors() if e["type"] != "too_short"]
        raise UserError(prefix + "; ".join(problems or [str(error)]) + ".") from None


def _explain(kind: Any, location: tuple[int | str, ...], problem: str, message: str) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in location)
    if problem != "extra_forbidden":
        return (f"{key}: " if key else "") + message.removeprefix("Value error, ")
    for part in location[:-1]:
        if isinstance(part, str):
            hint = kind.model_fields[part].annotation
            kind = (get_args(hint) or [hint])[0]
    close = difflib.get_close_matches(str(location[-1]).lower(), kind.model_fields, 1)
    help_text = f"did you mean {close[0]}?" if close else f"keys: {', '.join(kind.model_fields)}"
    return f"unknown key {key} ({help_text})"
