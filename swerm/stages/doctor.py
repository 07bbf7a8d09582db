"""What a recipe needs. `swerm run` checks the local part before any long work; `swerm doctor` checks it all."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from swerm.collectors.imports.importer import check_paths
from swerm.collectors.rollouts import scaffolds
from swerm.errors import EXTRAS, Outage, UserError, require_extra
from swerm.prompt.tokens import Tokenizer
from swerm.recipe import Collect, Policy, Publish, Recipe, Sandboxes
from swerm.sandboxes import open_engine
from swerm.stages.collect import check_policies
from swerm.stages.places import check_places
from swerm.stages.train import check_training
from swerm.store import Store
from swerm.support.hub import hub_id
from swerm.trainer.hardware import check_launcher

logger = logging.getLogger(__name__)
LEAST_FREE_GB = 2
Check = tuple[str, Callable[[], object]]


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None = None


def _engine(settings: Sandboxes) -> None:
    with open_engine(settings, 1):
        pass


def _engine_limits(settings: Sandboxes) -> None:
    """Names each limit that the engine cannot enforce."""
    with open_engine(settings, 1) as engine:
        for caveat in engine.caveats:
            logger.warning(caveat)


def _files(recipe: Recipe) -> None:
    for location in [*(source.tasks for source in recipe.sources), *recipe.mix.exclude]:
        if not Path(location).exists() and not hub_id(location):
            raise UserError(f"{location} does not exist. Name a file of task rows, or a Hub id.")
    check_paths(path for options in recipe.imports for path in (options.path, options.results))


def _disk(folder: str) -> None:
    place = Path("." if "://" in folder else folder).resolve()
    free = shutil.disk_usage(next(path for path in [place, *place.parents] if path.exists())).free / 1e9
    if free < LEAST_FREE_GB:
        raise UserError(f"The disk of {place} has {free:.1f} GB free. Make room.")


def _window(recipe: Recipe, model: str) -> None:
    from swerm.model import window_of

    window = window_of(model)
    if window and window < recipe.mix.max_tokens:
        raise UserError(f"{model} has a window of {window:,} tokens. Put max_tokens = {window} under [mix].")


def _split(recipe: Recipe) -> None:
    from swerm.collectors.tasks import select_tasks
    from swerm.stages.held_out import check_split

    check_split(recipe, select_tasks(recipe))


def _endpoint(policy: Policy) -> None:
    import httpx2

    key = os.environ.get(policy.api_key_env or "")
    try:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        reply = httpx2.get(f"{str(policy.endpoint).rstrip('/')}/models", headers=headers, timeout=10)
        served = [model["id"] for model in reply.raise_for_status().json()["data"]]
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"{policy.endpoint} does not list its models: {str(error).splitlines()[0]}. Check it and its key."
        ) from None
    if policy.model not in served:
        raise UserError(
            f"{policy.endpoint} serves {', '.join(served)}, not {policy.model}. Correct the policy's model."
        )


def _trial_call(policy: Policy, limits: Collect) -> None:
    require_extra("agent", "A trial call")
    from swerm.collectors.rollouts.gateway import Supervision
    from swerm.collectors.rollouts.gateway.upstreams import check_upstream
    from swerm.collectors.rollouts.trial import prove_policy

    check_upstream(policy)
    prove_policy(policy, limits.model_copy(update={"retries": min(limits.retries, 1)}), Supervision())


def _scaffold(policy: Policy, recipe: Recipe) -> None:
    """Sets the scaffold up on this host, as the first collection would."""
    require_extra("agent", "A scaffold")
    from swerm.collectors.rollouts.rollout import Agent

    with open_engine(recipe.sandbox, 1) as engine:
        Agent.install(policy, recipe, engine)


def _token() -> None:
    from huggingface_hub import get_token

    if not get_token():
        raise UserError("Publishing needs a Hub token. Set HF_TOKEN, or run `hf auth login`.")


def _destination(settings: Publish) -> None:
    from swerm.publish.push import check_destination

    check_destination(settings.repo_id, settings.private)


def _hub_account() -> None:
    from huggingface_hub import whoami

    try:
        whoami()
    except Exception as error:  # The Hub client and its HTTP library share no base class.
        raise UserError(f"The Hub does not accept the token: {str(error).splitlines()[0]}") from None


def _local_checks(recipe: Recipe, train: bool) -> Iterator[Check]:
    yield "files", partial(_files, recipe)
    if train and recipe.train:
        yield "the train extra", partial(require_extra, "train", "Training")
    if recipe.ray:
        yield "the ray extra", partial(require_extra, "ray", "Running on Ray")
    elif recipe.sources:
        yield "the engine", partial(_engine, recipe.sandbox)
    if recipe.policies:
        yield "policies and their keys", partial(check_policies, recipe)
    builds = recipe.goal == "dataset"
    if recipe.policies and builds:
        yield "the places of the outputs", partial(check_places, recipe, train)
    if recipe.publish:
        yield "a Hub token", _token
        yield "the Hub repository", partial(_destination, recipe.publish)
    if builds:
        yield "the tokenizer", lambda: Tokenizer(recipe.tokenizer)
    if train and recipe.train:
        yield "the model's window", partial(_window, recipe, recipe.train.model)
        yield "room for the training", partial(check_training, recipe, recipe.train)
        yield "the training's launcher", partial(check_launcher, recipe.train)
    yield "the store", partial(Store, recipe.store, create=True)


def preflight(recipe: Recipe, train: bool = True) -> None:
    for _, check in _local_checks(recipe, train):
        check()


def doctor(recipe: Recipe | None) -> Iterator[Finding]:
    """Gives each check's result as soon as it is known."""
    checks: list[Check] = [("free disk", partial(_disk, recipe.store if recipe else "."))]
    if recipe is None:
        checks += [(f"the {name} extra", partial(require_extra, name, "Part of swerm")) for name in EXTRAS]
        checks.append(("the engine", partial(_engine, Sandboxes())))
    else:
        checks += _local_checks(recipe, train=True)
        if recipe.sources and recipe.sandbox.kind == "apptainer":
            checks.append(("the engine's limits", partial(_engine_limits, recipe.sandbox)))
        checks += [("the split", partial(_split, recipe))] if recipe.goal == "dataset" else []
        checks += [(f"the endpoint of {p.name}", partial(_endpoint, p)) for p in recipe.policies if p.endpoint]
        checks += [(f"a trial call of {p.name}", partial(_trial_call, p, recipe.collect)) for p in recipe.policies]
        installed = [policy for policy in recipe.policies if policy.scaffold != scaffolds.DEFAULT]
        checks += [(f"the scaffold of {p.name}", partial(_scaffold, p, recipe)) for p in installed]
        checks += [("Hub access", _hub_account)] if recipe.publish else []
    for subject, check in checks:
        try:
            check()
        except (UserError, Outage, OSError) as error:
            yield Finding(subject, str(error))
        else:
            yield Finding(subject)
