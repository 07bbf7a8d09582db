"""A decoder's sizes, and the memory and arithmetic that follow from them. It needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

KNOWN_MODELS = {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe"}
"""Stacks of attention and feed-forward blocks around a residual stream. Others run as transformers wrote them."""
CHUNK_TOKENS = 16_384
"""In a known model, the norms and the feed-forward block take a longer row in parts of this length."""


@dataclass(frozen=True)
class Shape:
    """Exact for the known models. Any other is taken to be built like them."""

    is_known: bool
    layers: int
    hidden: int
    query_width: int
    key_width: int
    inner: int
    """The width of the feed-forward block, or of one expert."""
    experts: int
    active_experts: int
    vocabulary: int
    has_tied_head: bool

    @classmethod
    def of(cls, setting: Callable[[str], Any]) -> Self:
        """`setting` gives a value of the model's configuration by its name, or None."""

        def first(*names: str) -> int:
            return next((value for value in map(setting, names) if value and isinstance(value, int)), 0)

        hidden = first("hidden_size", "n_embd", "d_model")
        heads = first("num_attention_heads", "n_head", "n_heads") or 1
        head_size = first("head_dim") or hidden // heads
        return cls(
            is_known=setting("model_type") in KNOWN_MODELS,
            layers=first("num_hidden_layers", "n_layer", "n_layers"),
            hidden=hidden,
            query_width=heads * head_size,
            key_width=(first("num_key_value_heads") or heads) * head_size,
            inner=first("moe_intermediate_size", "intermediate_size") or 4 * hidden,
            experts=first("num_experts", "num_local_experts", "n_routed_experts"),
            active_experts=first("num_experts_per_tok"),
            vocabulary=first("vocab_size"),
            has_tied_head=bool(setting("tie_word_embeddings")),
        )

    def _layer_weights(self, experts: int) -> int:
        attention = 2 * self.hidden * (self.query_width + self.key_width)
        router = self.hidden * self.experts
        return attention + router + max(experts, 1) * 3 * self.hidden * self.inner

    @property
    def layer_weights(self) -> int:
        return self._layer_weights(self.experts)

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.hidden * (1 if self.has_tied_head else 2)

    @property
    def weights(self) -> int:
        """Less the norms and biases, which are a thousandth."""
        return self.layers * self.layer_weights + self.embedding_weights

    def adapter_weights(self, rank: int) -> int:
        return self.layers * rank * (4 * self.hidden + 2 * self.query_width + 2 * self.key_width)

    @property
    def kept_width(self) -> int:
        """The values that one layer keeps of each token for the backward pass. Its norms' fp32 copies count twice."""
        inner = max(self.active_experts, 1) * self.inner
        return (10 + 3 * self.active_experts) * self.hidden + 7 * self.query_width + 4 * inner

    def kept_values(self, tokens: int) -> int:
        """The least that one layer holds of a row while it is at work."""
        whole = tokens * self.kept_width
        in_chunks = tokens * (6 * self.hidden + 5 * self.query_width) + CHUNK_TOKENS * self.kept_width
        return min(whole, in_chunks) if self.is_known else whole

    def forward_operations(self, tokens: int, squared_tokens: int) -> tuple[int, int]:
        """Those of the weights and those of attention, for rows whose lengths and squared lengths have these sums."""
        of_weights = 2 * self._layer_weights(self.active_experts) * tokens
        of_attention = 2 * self.query_width * squared_tokens
        return self.layers * of_weights, self.layers * of_attention
