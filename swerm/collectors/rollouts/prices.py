"""What a policy's tokens cost."""

from typing import Any

import litellm

from swerm.recipe import Policy

# Anthropic's prices for reading from its cache and writing to it, as shares of the price of input.
CLAUDE_CACHE_SHARES = (0.1, 1.25)


def _listed(policy: Policy) -> dict[str, Any]:
    """litellm's entry for the model. One behind an endpoint has none, whatever its name."""
    if policy.endpoint or policy.script:
        return {}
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


def cost(policy: Policy, response: Any) -> float:
    """The dollars that one reply cost."""
    if policy.usd_per_million is None:
        return float(response._hidden_params.get("response_cost") or 0)
    usage = response.usage
    read = getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0
    written = getattr(usage, "cache_creation_input_tokens", 0) or 0
    tokens_in = float(max(0, (usage.prompt_tokens or 0) - read - written))
    if read or written:
        read_share, write_share = _cache_shares(policy)
        tokens_in += read_share * read + write_share * written
    dollars_in, dollars_out = policy.usd_per_million
    return float(dollars_in * tokens_in + dollars_out * (usage.completion_tokens or 0)) / 1e6
