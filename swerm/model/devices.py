"""The device that this machine computes on, and the precision that is fast there."""

import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Hardware with no bf16 instructions emulates them, many times slower than it computes in fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type != "cpu" or torch.cpu._is_avx512_bf16_supported()


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    is_bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    return torch.bfloat16 if is_bf16 else torch.float32
