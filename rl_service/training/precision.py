"""Large matrix products in bfloat16, on processors that have instructions for it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rl_service.policies.settings import MethodSettings
from rl_service.training.randomness import CPU

LARGE = 160  # along each of a product's three sides; below that, converting costs what bfloat16 saves


def has_bfloat16(device: torch.device = CPU) -> bool:
    if device != CPU:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


def chosen_precision(settings: MethodSettings, on_gpu: bool) -> str:
    """What `auto` comes to on this machine."""
    if settings.precision != "auto":
        return settings.precision
    is_wide = any(key.endswith("_width") and value >= LARGE for key, value in settings)
    return "bfloat16" if is_wide and not on_gpu and has_bfloat16() else "float32"


class Bfloat16Products(TorchFunctionMode):
    """Only the factors and the result are rounded, here and in the backward pass."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.bmm and min(*args[0].shape[1:], args[1].shape[2]) >= LARGE:
            return args[0].bfloat16().bmm(args[1].bfloat16()).float()
        return func(*args, **kwargs or {})


def precision_of(settings: MethodSettings, device: torch.device) -> AbstractContextManager[Any]:
    """Where bfloat16 would be emulated, float32 is both faster and more exact."""
    return Bfloat16Products() if settings.precision == "bfloat16" and has_bfloat16(device) else nullcontext()
