"""attnbench.attention, attention_varlen and attention_paged."""

import math
from typing import Literal, TypedDict, overload

import torch
from torch import Tensor
from typing_extensions import NotRequired, Unpack

from attnbench import Unsupported, _shortcuts
from attnbench._abi import MASK_BLOCK
from attnbench._arguments import (
    Scale,
    add_scales,
    check_dtypes,
    check_inputs,
    check_offsets,
    check_paged_inputs,
    check_pages,
    read_bound,
    read_mask,
    read_options,
    read_sinks,
)
from attnbench._library import ABI_DTYPES, NO_EXTRAS, Extras, Options
from attnbench._operators import attend, attend_eagerly
from attnbench._problem import FP8, FP8_HEAD_DIM_MULTIPLE, FP8_OUTPUT, HEAD_DIM_MULTIPLE, MAX_HEAD_DIM


def _autocast(tensor: Tensor) -> Tensor:
    eligible = tensor.is_cuda and tensor.dtype in ABI_DTYPES and tensor.dtype != FP8
    return tensor.to(torch.get_autocast_dtype("cuda")) if eligible else tensor


def _follow_autocast(q: Tensor, k: Tensor, v: Tensor, cached: bool) -> tuple[Tensor, Tensor, Tensor]:
    """A cast would copy the whole of a cache, so there the queries take its dtype."""
    if cached and k.dtype != FP8:
        return q.to(k.dtype), k, v
    return _autocast(q), _autocast(k), _autocast(v)


def _refuse_gradients(*inputs: Tensor | None) -> None:
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs):
        raise Unsupported(
            "attnbench has no backward pass for pages, MLA or FP8, but an input requires a gradient: "
            "call it under torch.no_grad() or torch.inference_mode()"
        )


def _attend_to_nothing(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    dtype = FP8_OUTPUT if q.dtype == FP8 else q.dtype
    zero = sum(tensor[..., :0].to(dtype).sum() for tensor in (q, k, v))  # which autograd follows to all three
    lse = q.new_full(q.shape[:3], -math.inf, dtype=torch.float32)
    if sinks is not None:
        zero, lse = zero + sinks[:0].sum().to(dtype), sinks[:, None].expand_as(lse)
    return q.new_zeros((*q.shape[:3], v.size(3)), dtype=dtype) + zero, lse + zero


def _padded(tensor: Tensor, multiple: int) -> Tensor:
    missing = -tensor.size(3) % multiple
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor


def _attend(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, options: Options, needs_lse: bool
) -> tuple[Tensor, Tensor | None]:
    """On [batch, heads, seq, head_dim], with any head_dim and any of those empty."""
    table, head_dim = extras.page_table, q.shape[3]
    cached = table is not None or head_dim > MAX_HEAD_DIM
    if torch.is_autocast_enabled("cuda"):
        q, k, v = _follow_autocast(q, k, v, cached)
    check_dtypes(q, k, v)
    quantised = k.dtype == FP8
    if cached or quantised:
        _refuse_gradients(q, k, v, extras.sinks)
    if q.numel() == 0 or k.numel() == 0 or (table is not None and table.numel() == 0):
        return _attend_to_nothing(q, k, v, extras.sinks)

    if options.dropout:
        extras = extras._replace(seed=torch.randint(2**62, (), device=q.device))
    channels, multiple = v.shape[3], FP8_HEAD_DIM_MULTIPLE if quantised else HEAD_DIM_MULTIPLE
    if head_dim % multiple == 0 and channels % multiple == 0:
        return attend(q, k, v, extras, options, needs_lse)
    q, k, v = (_padded(tensor, multiple) for tensor in (q, k, v))
    o, lse = attend(q, k, v, extras, options, needs_lse)
    return o[..., :channels], lse


def _heads_first(tensor: Tensor) -> Tensor:
    """A packed tensor as a batch of one."""
    return tensor.transpose(0, 1).unsqueeze(0)


def _packed_results(o: Tensor, lse: Tensor | None, return_lse: bool) -> Tensor | tuple[Tensor, Tensor]:
    o = o.squeeze(0).transpose(0, 1)
    return (o, lse.squeeze(0)) if return_lse and lse is not None else o


class _SharedKeywords(TypedDict, total=False):
    causal: bool
    causal_align: str
    window: int | None
    chunk: int | None
    scale: float | None
    softcap: float | None
    sinks: Tensor | None
    q_scale: Scale
    k_scale: Scale
    v_scale: Scale
    impl: str


class _Keywords(_SharedKeywords, total=False):
    mask: Tensor | None
    block_mask: Tensor | None
    kv_starts: Tensor | None
    kv_lengths: Tensor | None
    dropout: float


class _VarlenKeywords(_SharedKeywords):
    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: NotRequired[int | None]
    max_seqlen_k: NotRequired[int | None]
    dropout: NotRequired[float]


class _PagedKeywords(_SharedKeywords):
    page_table: Tensor
    kv_lengths: Tensor
    cu_seqlens_q: Tensor
    max_seqlen_q: NotRequired[int | None]


@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[False] = False, **keywords: Unpack[_Keywords]
) -> Tensor: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Tensor, Tensor]: ...
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    causal_align: str = "bottom-right",
    window: int | None = None,
    chunk: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask: Tensor | None = None,
    block_mask: Tensor | None = None,
    kv_starts: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    dropout: float = 0.0,
    q_scale: Scale = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
    return_lse: bool = False,
    impl: str = "fused",
) -> Tensor | tuple[Tensor, Tensor | None]:
    """softmax(scale * q @ k.T) @ v on the current stream, with autograd.

    q is [batch, heads, seq, head_dim], and k and v are [batch, kv_heads, seq_kv, head_dim], with any strides.
    v may have another head_dim, which is then the result's. A query that sees no key gives zeros.

    Query i's diagonal is key i + seq_kv - seq, or key i under causal_align="top-left". `causal` hides the
    keys past it, `window` those that far from it or further, and `chunk` those outside its chunk of that
    many. `mask` is [seq, seq_kv] booleans, true where visible, and `block_mask` has one for each 128 x 128
    pairs. `kv_starts` and `kv_lengths` are [batch] in int32: keys before the one, and from the other on, are
    hidden and never read, and a bottom-right diagonal ends at the last visible key.

    `scale` defaults to 1 / sqrt(head_dim). Scores then become softcap * tanh(score / softcap). `sinks` is
    [heads] logits that join the softmax and have no value. `return_lse` adds each query's log-sum-exp, as
    [batch, heads, seq] in float32. `impl` is "fused", or "fused:NAME" for one kernel variant.

    Two things have no backward pass. For MLA, k may have 576 channels if v is the view k[..., :512]. And k
    and v, or all three, may be in float8_e4m3fn: a real value is then the stored one times `q_scale`,
    `k_scale` or `v_scale`, each a number or float32 of one element or [batch, kv_heads]. Such a q gives
    bfloat16.
    """
    settings = causal, causal_align, window, chunk, softcap, scale, dropout, impl
    signature, shortcut = _shortcuts.look_up(q, k, v, sinks, settings)
    if shortcut is None:
        check_inputs(q, k, v, 4, "[batch, heads, seq, head_dim]")
    extras = NO_EXTRAS
    if not (
        sinks is None and mask is None and block_mask is None and kv_starts is None and kv_lengths is None
    ):
        extras = Extras(
            read_sinks(sinks, q),
            read_mask("mask", mask, 1, q, k),
            read_mask("block_mask", block_mask, MASK_BLOCK, q, k),
            kv_starts=read_bound("kv_starts", kv_starts, q),
            kv_lengths=read_bound("kv_lengths", kv_lengths, q),
        )
    if not (q_scale is None and k_scale is None and v_scale is None):
        extras = add_scales(extras, q, k, q_scale, k_scale, v_scale, q.size(0))
    if shortcut is not None:
        o, lse = attend_eagerly(q, k, v, extras, shortcut[0], return_lse, shortcut[1])
    else:
        options = read_options(q, *settings)
        o, lse = _attend(q, k, v, extras, options, return_lse)
        if signature is not None:
            _shortcuts.remember(signature, q, k, v, o, options)
    return (o, lse) if return_lse else o


@overload
def attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    **keywords: Unpack[_VarlenKeywords],
) -> Tensor: ...
@overload
def attention_varlen(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **keywords: Unpack[_VarlenKeywords]
) -> tuple[Tensor, Tensor]: ...
def attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    causal: bool = False,
    causal_align: str = "bottom-right",
    window: int | None = None,
    chunk: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    q_scale: Scale = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
    return_lse: bool = False,
    impl: str = "fused",
) -> Tensor | tuple[Tensor, Tensor | None]:
    """`attention` on packed sequences, each with its own query length, key length and diagonal.

    q is [tokens, heads, head_dim], and k and v are [kv_tokens, kv_heads, head_dim]. Sequence i has the tokens
    from cu_seqlens[i] to cu_seqlens[i + 1]. Those are int32 on the device, never fall, and are never read on
    the host. Tokens outside every sequence give zeros. The kernels have no use for the two maxima. The
    log-sum-exp is [heads, tokens], and FP8's scales go by sequence.
    """
    check_inputs(q, k, v, 3, "[tokens, heads, head_dim]")
    options = read_options(q, causal, causal_align, window, chunk, softcap, scale, dropout, impl)
    check_offsets(cu_seqlens_q, cu_seqlens_k, q)
    extras = Extras(read_sinks(sinks, q), cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    if not (q_scale is None and k_scale is None and v_scale is None):
        extras = add_scales(extras, q, k, q_scale, k_scale, v_scale, cu_seqlens_q.size(0) - 1)
    o, lse = _attend(_heads_first(q), _heads_first(k), _heads_first(v), extras, options, return_lse)
    return _packed_results(o, lse, return_lse)


@overload
def attention_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    return_lse: Literal[False] = False,
    **keywords: Unpack[_PagedKeywords],
) -> Tensor: ...
@overload
def attention_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    return_lse: Literal[True],
    **keywords: Unpack[_PagedKeywords],
) -> tuple[Tensor, Tensor]: ...
def attention_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    *,
    page_table: Tensor,
    kv_lengths: Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int | None = None,
    causal: bool = False,
    causal_align: str = "bottom-right",
    window: int | None = None,
    chunk: int | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    q_scale: Scale = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
    return_lse: bool = False,
    impl: str = "fused",
) -> Tensor | tuple[Tensor, Tensor]:
    """`attention_varlen` on keys and values that lie in pages. It has no backward pass.

    q is [tokens, heads, head_dim], and the caches are [pages, page_size, kv_heads, head_dim], with any
    strides. Sequence i has the queries from cu_seqlens_q[i] to cu_seqlens_q[i + 1], and kv_lengths[i] keys,
    those of its new tokens included. Its key j is slot j % page_size of page page_table[i, j // page_size].
    Those three are int32 on the device, and are never read on the host. The kernels have no use for
    `max_seqlen_q`.
    """
    check_paged_inputs(q, k_cache, v_cache)
    options = read_options(q, causal, causal_align, window, chunk, softcap, scale, 0.0, impl)
    check_pages(page_table, kv_lengths, cu_seqlens_q, q)
    k, v = k_cache.transpose(1, 2), v_cache.transpose(1, 2)
    extras = Extras(
        read_sinks(sinks, q), cu_seqlens_q=cu_seqlens_q, kv_lengths=kv_lengths, page_table=page_table
    )
    if not (q_scale is None and k_scale is None and v_scale is None):
        extras = add_scales(extras, q, k, q_scale, k_scale, v_scale, page_table.size(0))
    return _packed_results(*_attend(_heads_first(q), k, v, extras, options, return_lse), return_lse)
