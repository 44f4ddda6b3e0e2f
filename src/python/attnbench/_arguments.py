"""Checks the arguments of attnbench.attention."""

import math
import operator
from dataclasses import dataclass

import torch

from attnbench import _abi

MAX_HEAD_DIM = 256
DTYPES = {torch.float16: _abi.Dtype.F16, torch.bfloat16: _abi.Dtype.BF16, torch.float32: _abi.Dtype.F32}
_ALIGNMENTS = {"bottom-right": _abi.Align.BOTTOM_RIGHT, "top-left": _abi.Align.TOP_LEFT}


@dataclass(frozen=True)
class Options:
    causal: bool
    causal_align: _abi.Align
    window: int  # 0 is none
    scale: float
    variant: bytes | None


def check_shapes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    for name, tensor in ("q", q), ("k", k), ("v", v):
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
        if tensor.dim() != 4:
            raise ValueError(
                f"{name} must have the shape [batch, heads, seq, head_dim], not {[*tensor.shape]}"
            )
    if k.shape != v.shape:
        raise ValueError(f"k and v must have the same shape, not {[*k.shape]} and {[*v.shape]}")
    for name, axis in ("batch", 0), ("head_dim", 3):
        if q.size(axis) != k.size(axis):
            raise ValueError(f"q and k must have the same {name}, not {q.size(axis)} and {k.size(axis)}")
    if k.size(1) == 0 or q.size(1) % k.size(1) != 0:
        raise ValueError(f"q's {q.size(1)} heads must be a multiple of k's {k.size(1)} heads")
    if not 1 <= q.size(3) <= MAX_HEAD_DIM:
        raise ValueError(f"head_dim must be from 1 to {MAX_HEAD_DIM}, not {q.size(3)}")


def check_dtypes_and_devices(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must have the same dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    if q.dtype not in DTYPES:
        raise TypeError(f"the dtype must be float16, bfloat16 or float32, not {q.dtype}")
    if not (q.is_cuda and q.device == k.device == v.device):
        raise ValueError(
            f"q, k and v must be on one CUDA device, not on {q.device}, {k.device} and {v.device}"
        )


def _read_window(window: int | None) -> int:
    if window is None:
        return 0
    if isinstance(window, bool) or not hasattr(window, "__index__"):
        raise TypeError(f"window must be a whole number or None, not {window!r}")
    if window < 0:
        raise ValueError(f"window must not be negative, but is {window}")
    return operator.index(window)


def _read_variant(impl: str) -> bytes | None:
    name, colon, variant = str(impl).partition(":")
    if name not in ("fused", "flash") or (colon and not variant):
        raise ValueError(f"impl must be 'fused' or 'fused:NAME', not {impl!r}")
    return variant.encode() or None


def read_options(
    q: torch.Tensor,
    k: torch.Tensor,
    *,
    causal: bool,
    causal_align: str,
    window: int | None,
    scale: float | None,
    impl: str,
) -> Options:
    if causal_align not in _ALIGNMENTS:
        raise ValueError(f"causal_align must be 'bottom-right' or 'top-left', not {causal_align!r}")
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"scale must be positive and finite, not {scale}")
    keys = _read_window(window)
    return Options(
        causal=bool(causal),
        causal_align=_ALIGNMENTS[causal_align],
        window=keys if keys < q.size(2) + k.size(2) else 0,  # ctypes would wrap a huge one round
        scale=q.size(3) ** -0.5 if scale is None else float(scale),
        variant=_read_variant(impl),
    )
