"""The training step, on one process or many. It needs only torch, transformers and accelerate."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from accelerate.utils import gather_object
from torch.nn.functional import cross_entropy

from swerm.errors import UserError
from swerm.model.forward import answer_logits, is_known, margin
from swerm.model.memory import Recomputation, chunk_long_rows
from swerm.trainer.sharding import shard_model
from swerm.trainer.teams import Team, process_count


class Example(NamedTuple):
    ids: Sequence[int]
    resolved: bool


def _add_gradient(master: torch.Tensor, weight: torch.Tensor) -> None:
    assert weight.grad is not None
    master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
    weight.grad = None


def _optimizer(weights: list[torch.Tensor], weight_decay: float) -> torch.optim.AdamW:
    """Only matrices decay. Biases and the scales of norms do not."""
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], fused=True)


class Learner:
    """Computes in `dtype`, and sums gradients and updates in fp32: at 7e-6, bf16 would round most updates away."""

    def __init__(
        self,
        model: Any,
        label_ids: tuple[int, int],
        device: torch.device,
        dtype: torch.dtype,
        *,
        shard: bool = True,
        context_parallel: int = 1,
        recompute: str = "auto",
        weight_decay: float = 0.0,
        max_grad_norm: float = 1.0,
    ) -> None:
        self.model = model.train()
        self.label_ids = label_ids
        self._dtype = dtype
        self._max_norm = max_grad_norm
        self._processes = process_count()
        if self._processes % context_parallel or (context_parallel > 1 and not is_known(model)):
            raise UserError(
                f"context_parallel = {context_parallel} needs a multiple of that many processes (there are "
                f"{self._processes}), and a Qwen, Llama or Mistral model with no sliding window."
            )
        self._team = Team(context_parallel)
        self._sharded = shard and self._processes > 1
        self._recomputation = Recomputation(model, recompute)
        chunk_long_rows(model)
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.weights = self._shard(device) if self._sharded else self._keep_masters(device)
        """The trained weights in fp32, by name."""
        self.optimizer = _optimizer(list(self.weights.values()), weight_decay)

    def _shard(self, device: torch.device) -> dict[str, torch.Tensor]:
        shard_model(self.model, device, self._dtype)
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def _keep_masters(self, device: torch.device) -> dict[str, torch.Tensor]:
        """The model computes with copies in the lower precision. Their gradients are added to the fp32 masters."""
        masters: dict[str, torch.Tensor] = {}
        for name, weight in self.model.to(device).named_parameters():
            if not weight.requires_grad:
                continue
            if self._dtype == torch.float32:
                masters[name] = weight
                continue
            master = masters[name] = weight.detach().float()
            weight.data = weight.data.to(self._dtype)
            weight.register_post_accumulate_grad_hook(partial(_add_gradient, master))
            self._copies.append((weight, master))
        return masters

    @torch.no_grad()
    def refresh(self) -> None:
        """Call after `weights` have changed."""
        for weight, master in self._copies:
            weight.copy_(master)

    def own_share(self, lengths: Sequence[int]) -> Iterator[int | None]:
        """The places in a batch of this team's rows.

        Sharded processes move in step, so a team with no row left gets None, and runs a stand-in.
        """
        for at in self._team.deal(lengths):
            if at is not None or self._sharded:
                yield at

    def _ids(self, example: Example | None) -> Sequence[int]:
        """A stand-in is long enough to give each process of any team its spans."""
        return example.ids if example else [0] * 4 * self._processes

    def _add_gradients_of(self, example: Example | None, batch_size: int) -> torch.Tensor:
        """Returns the example's part of the batch's mean loss. It counts once: in its team's leader."""
        ids = self._ids(example)
        in_step = dist.group.WORLD if self._sharded else self._team.group
        self._recomputation.plan(len(ids) // self._team.size, self._dtype.itemsize, in_step)
        logits = answer_logits(self.model, ids, self._team.group)
        yes, no = self.label_ids
        target = torch.tensor(yes if example and example.resolved else no, device=logits.device)
        counts_here = self._team.is_leader and example is not None
        loss = cross_entropy(logits, target) * counts_here / batch_size
        # FSDP averages gradients over the processes, and we want their sum.
        scale = self._processes if self._sharded else 1
        (loss * scale).backward()
        return loss.detach()

    def _sum_gradients_over_processes(self) -> None:
        for weight in self.weights.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            dist.all_reduce(weight.grad)

    def step(self, share: Iterable[Example | None], batch_size: int, learning_rate: float) -> float:
        """One update from this team's share of a batch. Returns the batch's mean loss.

        If the loss or the gradient is not finite, it returns NaN and changes no weight.
        """
        loss = torch.zeros((), device=self.model.device)
        for example in share:
            loss += self._add_gradients_of(example, batch_size)
        if self._processes > 1:
            dist.all_reduce(loss)
            if not self._sharded:
                self._sum_gradients_over_processes()
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self._max_norm)
        is_finite = bool(loss.isfinite()) and bool(norm.isfinite())
        if is_finite:
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate
            self.optimizer.step()
            self.refresh()
        self.optimizer.zero_grad()
        return float(loss) if is_finite else float("nan")

    def margins(self, share: Sequence[tuple[int, Example] | None]) -> dict[int, float]:
        """The margins of all teams' shares, by the number that each example came with."""
        self.model.eval()
        pairs = []
        for item in share:
            example = item[1] if item else None
            value = margin(self.model, self._ids(example), self.label_ids, self._team.group)
            if item and self._team.is_leader:
                pairs.append((item[0], value))
        self.model.train()
        if self._sharded:
            self.model.reshard()  # A forward pass with no backward leaves the outermost weights gathered.
        return dict(gather_object(pairs) if self._processes > 1 else pairs)
