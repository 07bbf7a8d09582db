"""What a policy's tokens cost."""

import logging
import warnings
from functools import cache
from typing import Any

from swerm.messages import dig
from swerm.recipe import Policy

# Anthropic's prices for reading from its cache and writing to it, as shares of the price of input.
CLAUDE_CACHE_SHARES = (0.1, 1.25)


@cache
def load_litellm() -> Any:
    """Its import takes seconds, which a policy behind an endpoint does not need to spend."""
    import litellm

    warnings.filterwarnings("ignore", module="pydantic")  # These warnings are about litellm's own types.
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return litellm


def _listed(policy: Policy) -> dict[str, Any]:
    """litellm's entry for the model. One behind an endpoint has none, whatever its name."""
    if policy.endpoint or policy.script:
        return {}
    litellm = load_litellm()
    try:
        return dict(litellm.get_model_info(policy.model))
    except Exception:  # litellm raises a bare Exception for a model that it does not list.
        return {}


def price(policy: Policy) -> tuple[float, float] | None:
    """Dollars for a million tokens in, and out."""
    if policy.usd_per_million:
        return policy.usd_per_million
    listed = _listed(policy)
    dollars_in, dollars_out = (1e6 * (listed.get(f"{side}_cost_per_token") or 0) for side in ("input", "output"))
    # litellm gives zeros for a model that it knows only by its family, and a budget would then never be spent.
    return (dollars_in, dollars_out) if dollars_in or dollars_out else None


def _cache_shares(policy: Policy) -> tuple[float, float]:
    """The prices of a token that is read from the provider's cache, and written to it, as shares of input's."""
    listed = _listed(policy)
    usual = listed.get("input_cost_per_token")
    read = listed.get("cache_read_input_token_cost")
    written = listed.get("cache_creation_input_token_cost")
    if usual and read:
        return read / usual, (written or usual) / usual
    return CLAUDE_CACHE_SHARES if "claude" in policy.model.lower() else (1.0, 1.0)


def listed_cost(response: Any) -> float:
    """The dollars that a response of litellm cost, at its list prices."""
    litellm = load_litellm()
    try:
        return float(litellm.completion_cost(response))
    except Exception:  # litellm raises a bare Exception for a model that it does not list.
        return 0.0


def cost(policy: Policy, completion: Any) -> float:
    """The dollars that a chat completion cost, at the recipe's prices."""
    if policy.usd_per_million is None:
        return 0.0
    usage = completion.get("usage")
    read = dig(usage, "prompt_tokens_details", "cached_tokens") or 0
    written = dig(usage, "cache_creation_input_tokens") or 0
    tokens_in = float(max(0, (dig(usage, "prompt_tokens") or 0) - read - written))
    if read or written:
        read_share, write_share = _cache_shares(policy)
        tokens_in += read_share * read + write_share * written
    tokens_out = dig(usage, "completion_tokens") or 0
    dollars_in, dollars_out = policy.usd_per_million
    return float(dollars_in * tokens_in + dollars_out * tokens_out) / 1e6
