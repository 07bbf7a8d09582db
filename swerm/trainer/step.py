"""The training step, on one process or many. It needs only torch, transformers and accelerate."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from accelerate.utils import gather_object
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.functional import cross_entropy

from swerm.errors import UserError
from swerm.model.forward import answer_logits, is_known, layers, margin
from swerm.model.memory import Recomputation, chunk_long_rows


class Example(NamedTuple):
    ids: Sequence[int]
    resolved: bool


def _add_gradient(master: torch.Tensor, weight: torch.Tensor) -> None:
    assert weight.grad is not None
    master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
    weight.grad = None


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
        self.model, self.label_ids, self._dtype, self._max_norm = model.train(), label_ids, dtype, max_grad_norm
        self._world, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        if self._world % context_parallel or (context_parallel > 1 and not is_known(model)):
            raise UserError(
                f"context_parallel = {context_parallel} needs a multiple of that many processes (there are "
                f"{self._world}), and a Qwen, Llama or Mistral model with no sliding window."
            )
        self._teams, self._team, self._leads = (
            self._world // context_parallel,
            rank // context_parallel,
            rank % context_parallel == 0,
        )
        self._group = dist.new_subgroups(context_parallel)[0] if context_parallel > 1 else None
        self._sharded = shard and self._world > 1
        self._recomputation = Recomputation(model, recompute)
        chunk_long_rows(model)
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.weights = self._shard(device) if self._sharded else self._keep_masters(device)
        """The trained weights in fp32, by name."""
        groups = [
            {
                "params": [w for w in self.weights.values() if (w.ndim > 1) == decays],
                "weight_decay": weight_decay * decays,
            }
            for decays in (True, False)
        ]
        self.optimizer = torch.optim.AdamW([group for group in groups if group["params"]], fused=True)

    def _shard(self, device: torch.device) -> dict[str, torch.Tensor]:
        mesh = init_device_mesh(device.type, (self._world,))
        precision = MixedPrecisionPolicy(self._dtype, reduce_dtype=torch.float32)
        for module in [*layers(self.model), self.model]:  # A layer at a time, so that no process holds all in fp32.
            for weight in module.parameters():
                if weight.requires_grad and weight.dtype != torch.float32:
                    weight.data = weight.data.float()
            fully_shard(module, mesh=mesh, mp_policy=precision)
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def _keep_masters(self, device: torch.device) -> dict[str, torch.Tensor]:
        masters = {}
        for name, weight in self.model.to(device).named_parameters():
            masters[name] = weight
            if not weight.requires_grad:
                del masters[name]
            elif self._dtype != torch.float32:
                masters[name], weight.data = weight.detach().float(), weight.data.to(self._dtype)
                weight.register_post_accumulate_grad_hook(partial(_add_gradient, masters[name]))
                self._copies.append((weight, masters[name]))
        return masters

    @torch.no_grad()
    def refresh(self) -> None:
        """Call after `weights` have changed."""
        for weight, master in self._copies:
            weight.copy_(master)

    def own_share(self, lengths: Sequence[int]) -> Iterator[int | None]:
        """Deals rows to the teams by length, back and forth, so that each round and each team cost about the same.

        Sharded processes move in step, so a team with no row left gets None, and runs a stand-in.
        """
        order = sorted(range(len(lengths)), key=lambda at: -lengths[at])
        for turn, start in enumerate(range(0, len(order), self._teams)):
            at = start + (self._teams - 1 - self._team if turn % 2 else self._team)
            if at < len(order) or self._sharded:
                yield order[at] if at < len(order) else None

    def _ids(self, example: Example | None) -> Sequence[int]:
        return example.ids if example else [0] * 4 * self._world

    def step(self, share: Sequence[Example | None], batch_size: int, learning_rate: float) -> float:
        """One update from this team's share of a batch. Returns the batch's mean loss; if that or the gradient is
        not finite, it returns NaN and changes no weight."""
        total = torch.zeros((), device=self.model.device)
        for example in share:
            self._recomputation.plan(len(self._ids(example)) * self._teams // self._world, self._dtype.itemsize)
            logits = answer_logits(self.model, self._ids(example), self._group)
            target = torch.tensor(self.label_ids[0 if example and example.resolved else 1], device=logits.device)
            loss = cross_entropy(logits, target) * (self._leads and example is not None) / batch_size
            (loss * (self._world if self._sharded else 1)).backward()  # FSDP averages over processes.
            total += loss.detach()
        if self._world > 1:
            dist.all_reduce(total)
            for weight in () if self._sharded else self.weights.values():
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                dist.all_reduce(weight.grad)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self._max_norm)
        if finite := bool(total.isfinite()) and bool(norm.isfinite()):
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate
            self.optimizer.step()
            self.refresh()
        self.optimizer.zero_grad()
        return float(total) if finite else float("nan")

    def margins(self, share: Sequence[tuple[int, Example] | None]) -> dict[int, float]:
        """The margins of all teams' shares, by the number that each example came with."""
        self.model.eval()
        own = [(item, margin(self.model, self._ids(item and item[1]), self.label_ids, self._group)) for item in share]
        self.model.train()
        if self._sharded:
            self.model.reshard()  # A forward pass with no backward leaves the outermost weights gathered.
        pairs = [(item[0], value) for item, value in own if item and self._leads]
        return dict(gather_object(pairs) if self._world > 1 else pairs)
