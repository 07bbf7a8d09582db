"""The command that gives scores and rewards over HTTP."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from swerm.cli.models import Server
from swerm.display.console import say
from swerm.errors import UserError
from swerm.records import SandboxKind


def serve(
    *,
    model: str | None = None,
    endpoint: str | None = None,
    server: Server = "vllm",
    max_tokens: int | None = None,
    template: Path | None = None,
    concurrency: int = 64,
    mode: Literal["hybrid", "tests", "model"] = "hybrid",
    tasks: str | None = None,
    store: str = "store",
    sandbox: SandboxKind = "docker",
    workers: int | None = None,
    keep_flagged: bool = False,
    host: str = "127.0.0.1",
    port: int = 8400,
    max_request_mb: int = 32,
) -> None:
    """Give scores and RL rewards over HTTP, until stopped.

    Args:
        model: A trained reward model or any instruction model, as a Hub id or a folder; or the file of swerm fit.
            Default: the built-in verifier, which gives scores and no rewards.
        endpoint: The address of a server that runs the model. Its key is read from SWERM_API_KEY.
        server: The kind of that server.
        max_tokens: Shorten prompts to this length. Default: the model's window.
        template: A Jinja file with another verifier's prompt.
        concurrency: How many requests that server gets at once.
        mode: What a reward is made of: the model's score, the tests' result, or both.
        tasks: With these tasks, a rollout that brings no test result has its patch tested here.
        store: Where the verdicts of those tests are kept.
        sandbox: With local, trusted code runs on this host, and an image is a git repository's path.
        workers: How many patches are tested at once.
        keep_flagged: Reward a pass that is flagged as a cheat.
        host: The address to listen on. Any but loopback needs a key in SWERM_SERVE_KEY.
        port: The port to listen on. With 0, a free one is chosen.
        max_request_mb: The largest request, in megabytes.
    """
    from swerm.reward.rewarder import Rewarder
    from swerm.reward.serving.app import Service
    from swerm.reward.serving.listening import listen, url_of, web_server
    from swerm.reward.serving.protocol import KEY_VARIABLE
    from swerm.verifiers.remote.connection import read_key
    from swerm.verifiers.reward_model import RewardModel

    for flag, number in (("--max-request-mb", max_request_mb), ("--concurrency", concurrency)):
        if number < 1:
            raise UserError(f"{flag} must be 1 or more, not {number}.")
    key = read_key(KEY_VARIABLE)
    with listen(host, port, key) as listener:
        options: dict[str, Any] = {"concurrency": concurrency} if endpoint else {}
        loaded = RewardModel.load(model, endpoint, server=server, max_tokens=max_tokens, template=template, **options)
        if endpoint:
            _ = loaded.verifier.fingerprint  # It asks the server, whose fault must show before a trainer starts.
        rewards = None
        # With --tasks, rewards are plainly wanted, so a model that can give none is an error.
        if mode == "tests" or tasks or not loaded.compares_attempts:
            rewards = Rewarder(
                loaded, mode=mode, tasks=tasks, store=store, sandbox=sandbox, workers=workers, keep_flagged=keep_flagged
            )
        # While some items are at the model, as many others are being tokenized or tested.
        threads = 2 * max(concurrency, workers or 0)
        service = Service(loaded, rewards, threads, max_request_mb * 1_000_000, key)
        offer = f"scores, and rewards in the mode {mode}," if rewards else "scores"
        say(f"Serving {offer} at {url_of(listener)}")
        with suppress(KeyboardInterrupt):
            web_server(service).run([listener])
