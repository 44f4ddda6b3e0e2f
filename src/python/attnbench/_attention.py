"""attnbench.attention: the fused kernels as an autograd function."""

import ctypes
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from attnbench import _abi
from attnbench._arguments import DTYPES, Options, check_dtypes_and_devices, check_shapes, read_options
from attnbench._library import addressable, describe, launch

_HEAD_DIM_MULTIPLE = 8


def _tf32_allowed() -> bool:
    # Reading the older switch raises once a program has used the newer one.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return bool(torch.backends.cuda.matmul.allow_tf32) if precision is None else bool(precision == "tf32")


def _params(options: Options, lse: torch.Tensor | None, **tensors: torch.Tensor) -> _abi.Params:
    q, k = tensors["q"], tensors["k"]
    return _abi.Params(
        struct_bytes=ctypes.sizeof(_abi.Params),
        batch=q.size(0),
        heads=q.size(1),
        kv_heads=k.size(1),
        seq=q.size(2),
        seq_kv=k.size(2),
        head_dim=q.size(3),
        window=options.window,
        dtype=_abi.Dtype.TF32 if q.dtype == torch.float32 and _tf32_allowed() else DTYPES[q.dtype],
        causal=options.causal,
        causal_align=options.causal_align,
        deterministic=torch.are_deterministic_algorithms_enabled(),
        scale=options.scale,
        variant=options.variant,
        lse=None if lse is None else lse.data_ptr(),
        **{name: describe(tensor) for name, tensor in tensors.items()},
    )


def _forward(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: Options, lse: torch.Tensor | None
) -> torch.Tensor:
    o = torch.empty_like(q)  # dense, with q's order of axes
    launch("forward", _params(options, lse, q=q, k=k, v=v, o=o), q.device)
    return o


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: Options
    ) -> torch.Tensor:
        lse = torch.empty(q.shape[:3], dtype=torch.float32, device=q.device)
        o = _forward(q, k, v, options, lse)
        ctx.options = options
        ctx.save_for_backward(q, k, v, o, lse)
        return o

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_o: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, None]:
        *saved, lse = ctx.saved_tensors
        q, k, v, o = map(addressable, saved)  # a saved-tensor hook may have changed their strides
        d_o = addressable(d_o)
        d_q, d_k, d_v = map(torch.empty_like, (q, k, v))
        params = _params(ctx.options, lse, q=q, k=k, v=v, o=o, d_o=d_o, d_q=d_q, d_k=d_k, d_v=d_v)
        launch("backward", params, q.device)
        return d_q, d_k, d_v, None


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    eligible = tensor.is_cuda and tensor.dtype in DTYPES
    return tensor.to(torch.get_autocast_dtype("cuda")) if eligible else tensor


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool = False,
    causal_align: str = "bottom-right",
    window: int | None = None,
    scale: float | None = None,
    impl: str = "fused",
) -> torch.Tensor:
    """softmax(scale * q @ k.T) @ v on the current stream, with autograd.

    q is [batch, heads, seq, head_dim], and k and v are [batch, kv_heads, seq_kv, head_dim], with any strides.
    Query i's diagonal is key i + seq_kv - seq, or key i under causal_align="top-left". `causal` hides the
    keys past it, and `window` those that far from it or further. A query that sees no key gives zeros.
    `scale` defaults to 1 / sqrt(head_dim). `impl` is "fused", or "fused:NAME" for one kernel variant.
    """
    check_shapes(q, k, v)
    options = read_options(
        q, k, causal=causal, causal_align=causal_align, window=window, scale=scale, impl=impl
    )
    if torch.is_autocast_enabled("cuda"):
        q, k, v = map(_autocast, (q, k, v))
    check_dtypes_and_devices(q, k, v)

    if q.numel() == 0 or k.numel() == 0:  # zeros that autograd can still follow to all three
        return torch.zeros_like(q) + (q[..., :0].sum() + k[..., :0].sum() + v[..., :0].sum())

    head_dim = q.size(3)
    padding = -head_dim % _HEAD_DIM_MULTIPLE
    if padding:
        q, k, v = (torch.nn.functional.pad(tensor, (0, padding)) for tensor in (q, k, v))
    q, k, v = map(addressable, (q, k, v))

    if torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        o: torch.Tensor = _Attention.apply(q, k, v, options)
    else:
        o = _forward(q, k, v, options, None)
    return o[..., :head_dim] if padding else o
