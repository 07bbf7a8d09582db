"""The device that this machine computes on, and the precision that is fast there."""

from dataclasses import dataclass

import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Hardware with no bf16 instructions emulates them, many times slower than it computes in fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type != "cpu" or bool(torch.cpu._is_avx512_bf16_supported())


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    is_bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if is_bf16 else torch.float32


@dataclass(frozen=True)
class LocalDevice:
    name: str
    value_bytes: int
    is_emulated: bool
    """Whether it would compute in bf16 with no instructions for it."""
    gpus: int = 0
    memory: int = 0
    processors: int = 0
    generation: int = 0


def local_device(precision: str, *, only_cpu: bool) -> LocalDevice:
    device = torch.device("cpu") if only_cpu else best_device()
    dtype = training_dtype(precision, device)
    is_emulated = dtype == torch.bfloat16 and not has_fast_bf16(device)
    if device.type != "cuda":
        return LocalDevice(device.type.upper(), dtype.itemsize, is_emulated)
    gpu, count = torch.cuda.get_device_properties(0), torch.cuda.device_count()
    return LocalDevice(
        gpu.name, dtype.itemsize, is_emulated, count, gpu.total_memory, gpu.multi_processor_count, gpu.major
    )
