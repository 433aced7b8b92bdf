"""Where a network runs, and in what precision."""

import torch

from apex_core.errors import UsageError


def choose_device(name: str) -> torch.device:
    has_cuda = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not has_cuda:
        raise UsageError(f"--device cuda, but torch {torch.__version__} finds no CUDA device")
    return torch.device("cuda" if has_cuda else "cpu")


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
