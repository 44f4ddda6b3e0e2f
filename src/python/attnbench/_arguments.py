"""Checks the arguments of the attention functions, and puts them as the operators take them."""

import math
import operator

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnbench._library import ABI_DTYPES, Extras, Options
from attnbench._problem import FP8, MAX_HEAD_DIM, MLA_HEAD_DIMS

Scale = Tensor | float | None

_LONGEST = 2**31  # no sequence is as long, and a larger number might not fit the C API


def _check_tensor(name: str, tensor: object, axes: int, shape: str) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    if tensor.ndim != axes:
        raise ValueError(f"{name} must have the shape {shape}, not {[*tensor.shape]}")
    # Asking for a tangent is slow, and there is none outside a dual level.
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError("attnbench's attention has no forward-mode derivative")


def _refuse_tracing() -> None:
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise NotImplementedError(
            "attnbench's attention cannot be traced by torch.jit.trace; use torch.export"
        )


def check_inputs(q: Tensor, k: Tensor, v: Tensor, axes: int, shape: str) -> None:
    _refuse_tracing()
    _check_tensor("q", q, axes, shape)
    _check_tensor("k", k, axes, shape)
    _check_tensor("v", v, axes, shape)
    if axes == 4 and q.shape[0] != k.shape[0]:
        raise ValueError(f"q and k must have the same batch, not {q.shape[0]} and {k.shape[0]}")
    _check_together(q, k, v, 1)


def check_paged_inputs(q: Tensor, k_cache: Tensor, v_cache: Tensor) -> None:
    _refuse_tracing()
    _check_tensor("q", q, 3, "[tokens, heads, head_dim]")
    for name, cache in ("k_cache", k_cache), ("v_cache", v_cache):
        _check_tensor(name, cache, 4, "[pages, page_size, kv_heads, head_dim]")
    _check_together(q, k_cache, v_cache, 2)


def _check_together(q: Tensor, k: Tensor, v: Tensor, kv_head_axis: int) -> None:
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if k_shape[0] != v_shape[0] or k_shape[1] != v_shape[1] or k_shape[-2] != v_shape[-2]:
        raise ValueError(
            f"k and v must have the same shape but for the last axis, not {[*k_shape]} and {[*v_shape]}"
        )
    if q_shape[-1] != k_shape[-1]:
        raise ValueError(f"q and k must have the same head_dim, not {q_shape[-1]} and {k_shape[-1]}")
    kv_heads = k_shape[kv_head_axis]
    if kv_heads == 0 or q_shape[1] % kv_heads != 0:
        raise ValueError(f"q's {q_shape[1]} heads must be a multiple of k's {kv_heads} heads")
    for channels in q_shape[-1], v_shape[-1]:
        if not 1 <= channels <= MAX_HEAD_DIM and (q_shape[-1], v_shape[-1]) != MLA_HEAD_DIMS:
            raise ValueError(
                f"head_dim must be from 1 to {MAX_HEAD_DIM}, not {channels}; "
                f"for MLA, k's may be {MLA_HEAD_DIMS[0]} with v's {MLA_HEAD_DIMS[1]}"
            )
    if not q.device == k.device == v.device:
        raise ValueError(f"q, k and v must be on one device, not on {q.device}, {k.device} and {v.device}")


def check_dtypes(q: Tensor, k: Tensor, v: Tensor) -> None:
    dtype, kv_dtype = q.dtype, k.dtype
    if kv_dtype != v.dtype or (dtype != kv_dtype and (kv_dtype != FP8 or dtype.itemsize != 2)):
        raise TypeError(
            f"q, k and v must have the same dtype, not {dtype}, {kv_dtype} and {v.dtype}; "
            "under a 16-bit q, k and v may both be float8_e4m3fn"
        )
    if dtype not in ABI_DTYPES:
        raise TypeError(f"the dtype must be float16, bfloat16, float32 or float8_e4m3fn, not {dtype}")


def _check_beside(name: str, tensor: Tensor, dtype: torch.dtype, q: Tensor) -> None:
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must have the dtype {dtype}, not {tensor.dtype}")
    if tensor.device != q.device:
        raise ValueError(f"{name} must be on {q.device}, as q is, not on {tensor.device}")


def read_mask(name: str, mask: Tensor | None, side: int, q: Tensor, k: Tensor) -> Tensor | None:
    if mask is None:
        return None
    while isinstance(mask, Tensor) and mask.dim() > 2 and mask.size(0) == 1:
        mask = mask[0]
    _check_tensor(name, mask, 2, "[rows, columns], since every batch entry and head shares it")
    _check_beside(name, mask, torch.bool, q)
    rows, columns = (q.size(2) + side - 1) // side, (k.size(2) + side - 1) // side
    if mask.size(0) != rows or mask.size(1) != columns:
        raise ValueError(f"{name} must have the shape {[rows, columns]}, not {[*mask.shape]}")
    return mask


def read_bound(name: str, bound: Tensor | None, q: Tensor) -> Tensor | None:
    if bound is not None:
        _check_tensor(name, bound, 1, "[batch]")
        _check_beside(name, bound, torch.int32, q)
        if bound.size(0) != q.size(0):
            raise ValueError(f"{name} must have the shape {[q.size(0)]}, not {[*bound.shape]}")
    return bound


def check_offsets(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, q: Tensor) -> None:
    for name, offsets in ("cu_seqlens_q", cu_seqlens_q), ("cu_seqlens_k", cu_seqlens_k):
        _check_tensor(name, offsets, 1, "[sequences + 1]")
        _check_beside(name, offsets, torch.int32, q)
    if cu_seqlens_q.size(0) != cu_seqlens_k.size(0):
        raise ValueError("cu_seqlens_q and cu_seqlens_k must be equally long")


def check_pages(page_table: Tensor, kv_lengths: Tensor, cu_seqlens_q: Tensor, q: Tensor) -> None:
    for name, tensor, axes, shape in (
        ("page_table", page_table, 2, "[sequences, pages]"),
        ("kv_lengths", kv_lengths, 1, "[sequences]"),
        ("cu_seqlens_q", cu_seqlens_q, 1, "[sequences + 1]"),
    ):
        _check_tensor(name, tensor, axes, shape)
        _check_beside(name, tensor, torch.int32, q)
    sequences = page_table.size(0)
    if kv_lengths.size(0) != sequences or cu_seqlens_q.size(0) != sequences + 1:
        raise ValueError(
            f"page_table has {sequences} rows, so kv_lengths must have {sequences} entries and cu_seqlens_q "
            f"{sequences + 1}, not {kv_lengths.size(0)} and {cu_seqlens_q.size(0)}"
        )


def _read_scale(name: str, scale: Scale, tensor: Tensor, sequences: int, kv_heads: int) -> Tensor | None:
    if scale is None:
        return None
    if tensor.dtype != FP8:
        raise TypeError(f"{name} goes with a tensor in float8_e4m3fn, but {name[0]} is in {tensor.dtype}")
    if not isinstance(scale, Tensor):
        if not isinstance(scale, int | float):
            raise TypeError(f"{name} must be a number or a torch.Tensor, not {type(scale).__name__}")
        if not 0 < scale < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {scale}")
        return torch.full((1, 1), scale, dtype=torch.float32, device=tensor.device)
    _check_beside(name, scale, torch.float32, tensor)
    if scale.numel() == 1:
        return scale.detach().reshape(1, 1)
    if scale.ndim != 2 or scale.size(0) != sequences or scale.size(1) != kv_heads:
        raise ValueError(
            f"{name} must have one element or the shape {[sequences, kv_heads]}, not {[*scale.shape]}"
        )
    return scale.detach()


def add_scales(
    extras: Extras, q: Tensor, k: Tensor, q_scale: Scale, k_scale: Scale, v_scale: Scale, sequences: int
) -> Extras:
    """k has its heads on axis 1, and v has k's dtype."""
    if k.size(-1) > MAX_HEAD_DIM and v_scale is not None:
        numbers = not isinstance(k_scale, Tensor) and not isinstance(v_scale, Tensor)
        if not (k_scale == v_scale if numbers else k_scale is v_scale):
            raise ValueError("under MLA v is part of k, so v_scale must be k_scale itself or None")
        v_scale = None
    kv_heads = k.size(1)
    return extras._replace(
        q_scale=_read_scale("q_scale", q_scale, q, sequences, kv_heads),
        k_scale=_read_scale("k_scale", k_scale, k, sequences, kv_heads),
        v_scale=_read_scale("v_scale", v_scale, k, sequences, kv_heads),
    )


def read_sinks(sinks: Tensor | None, q: Tensor) -> Tensor | None:
    if sinks is None:
        return None
    _check_tensor("sinks", sinks, 1, "[heads]")
    if sinks.size(0) != q.size(1):
        raise ValueError(f"sinks must have the shape {[q.size(1)]}, not {[*sinks.shape]}")
    sinks = sinks.float() if sinks.is_floating_point() else sinks
    _check_beside("sinks", sinks, torch.float32, q)
    return sinks


def _read_length(name: str, length: int) -> int:
    if isinstance(length, bool) or not (isinstance(length, int) or hasattr(length, "__index__")):
        raise TypeError(f"{name} must be a whole number or None, not {length!r}")
    if length < 0:
        raise ValueError(f"{name} must not be negative, but is {length}")
    return min(operator.index(length), _LONGEST)


def _read_variant(impl: str) -> str:
    name, colon, variant = str(impl).partition(":")
    if name not in ("fused", "flash") or (colon and not variant):
        raise ValueError(f"impl must be 'fused' or 'fused:NAME', not {impl!r}")
    return variant


def read_options(
    q: Tensor,
    causal: bool,
    causal_align: str,
    window: int | None,
    chunk: int | None,
    softcap: float | None,
    scale: float | None,
    dropout: float,
    impl: str,
) -> Options:
    if causal_align not in ("bottom-right", "top-left"):
        raise ValueError(f"causal_align must be 'bottom-right' or 'top-left', not {causal_align!r}")
    if softcap is not None and not 0 <= softcap < math.inf:
        raise ValueError(f"softcap must be positive and finite, not {softcap}")
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"scale must be positive and finite, not {scale}")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
    return Options(
        bool(causal),
        causal_align == "top-left",
        0 if window is None else _read_length("window", window),
        0 if chunk is None else _read_length("chunk", chunk),
        0.0 if softcap is None else float(softcap),
        operator.index(q.shape[-1]) ** -0.5 if scale is None else float(scale),
        float(dropout),
        "" if impl == "fused" else _read_variant(impl),
    )
