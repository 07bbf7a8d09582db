"""Spreads a model's weights over all processes, with FSDP2."""

import math
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from swerm.model.forward import layers
from swerm.model.stored import StoredWeight
from swerm.trainer.teams import process_count


def shard_model(model: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Trained weights are kept in fp32, and gathered in `dtype`. Of a StoredWeight, only this process's rows are read.

    It goes a layer at a time, so that no process holds more than its own shards and one layer.
    """
    mesh = init_device_mesh(device.type, (process_count(),))
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32)
    for module in [*layers(model), model]:
        _shard_module(module, mesh, precision, device)


def _shard_module(module: Any, mesh: DeviceMesh, precision: MixedPrecisionPolicy, device: torch.device) -> None:
    whole = {name: weight for name, weight in module.named_parameters() if not isinstance(weight, DTensor)}
    for weight in whole.values():
        kept_as = torch.float32 if weight.requires_grad else weight.dtype
        if isinstance(weight, StoredWeight):
            weight.data = torch.empty(weight.shape, dtype=kept_as, device=device)
        else:
            weight.data = weight.data.to(kept_as)
    fully_shard(module, mesh=mesh, mp_policy=precision)
    for name, weight in whole.items():
        if isinstance(weight, StoredWeight):
            rows_each = math.ceil(len(weight) / mesh.size())  # FSDP2 divides the first dimension as `torch.chunk` does.
            weight.read_rows(mesh.get_rank() * rows_each, into=module.get_parameter(name).detach().to_local())
