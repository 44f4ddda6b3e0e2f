"""attnbench.attention and attention_varlen."""

import math
from typing import Literal, TypedDict, overload

import torch
from torch import Tensor
from typing_extensions import NotRequired, Unpack

from attnbench import _shortcuts
from attnbench._abi import MASK_BLOCK
from attnbench._arguments import check_inputs, check_offsets, read_bound, read_mask, read_options, read_sinks
from attnbench._library import ABI_DTYPES, NO_EXTRAS, Extras, Options
from attnbench._operators import attend, attend_eagerly
from attnbench._problem import HEAD_DIM_MULTIPLE


def _autocast(tensor: Tensor) -> Tensor:
    eligible = tensor.is_cuda and tensor.dtype in ABI_DTYPES
    return tensor.to(torch.get_autocast_dtype("cuda")) if eligible else tensor


def _attend_to_nothing(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    zero = q[..., :0].sum() + k[..., :0].sum() + v[..., :0].sum()  # which autograd follows to all three
    lse = q.new_full(q.shape[:3], -math.inf, dtype=torch.float32)
    if sinks is not None:
        zero, lse = zero + sinks[:0].sum().to(q.dtype), sinks[:, None].expand_as(lse)
    return q.new_zeros((*q.shape[:3], v.size(3))) + zero, lse + zero


def _padded(tensor: Tensor) -> Tensor:
    missing = -tensor.size(3) % HEAD_DIM_MULTIPLE
    return torch.nn.functional.pad(tensor, (0, missing)) if missing else tensor


def _attend(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, options: Options, needs_lse: bool
) -> tuple[Tensor, Tensor | None]:
    """On [batch, heads, seq, head_dim], with any head_dim and any of those empty."""
    if torch.is_autocast_enabled("cuda"):
        q, k, v = _autocast(q), _autocast(k), _autocast(v)
    dtype = q.dtype
    if not dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must have the same dtype, not {dtype}, {k.dtype} and {v.dtype}")
    if dtype not in ABI_DTYPES:
        raise TypeError(f"the dtype must be float16, bfloat16 or float32, not {dtype}")
    if q.numel() == 0 or k.numel() == 0:
        return _attend_to_nothing(q, k, v, extras.sinks)

    if options.dropout:
        extras = extras._replace(seed=torch.randint(2**62, (), device=q.device))
    channels = v.shape[3]
    if q.shape[3] % HEAD_DIM_MULTIPLE == 0 and channels % HEAD_DIM_MULTIPLE == 0:
        return attend(q, k, v, extras, options, needs_lse)
    o, lse = attend(_padded(q), _padded(k), _padded(v), extras, options, needs_lse)
    return o[..., :channels], lse


class _SharedKeywords(TypedDict, total=False):
    causal: bool
    causal_align: str
    window: int | None
    chunk: int | None
    scale: float | None
    softcap: float | None
    sinks: Tensor | None
    dropout: float
    impl: str


class _Keywords(_SharedKeywords, total=False):
    mask: Tensor | None
    block_mask: Tensor | None
    kv_starts: Tensor | None
    kv_lengths: Tensor | None


class _VarlenKeywords(_SharedKeywords):
    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: NotRequired[int | None]
    max_seqlen_k: NotRequired[int | None]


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
    return_lse: bool = False,
    impl: str = "fused",
) -> Tensor | tuple[Tensor, Tensor | None]:
    """`attention` on packed sequences, each with its own query length, key length and diagonal.

    q is [tokens, heads, head_dim], and k and v are [kv_tokens, kv_heads, head_dim]. Sequence i has the tokens
    from cu_seqlens[i] to cu_seqlens[i + 1]. Those are int32 on the device, never fall, and are never read on
    the host. Tokens outside every sequence give zeros. The kernels have no use for the two maxima. The
    log-sum-exp is [heads, tokens].
    """
    check_inputs(q, k, v, 3, "[tokens, heads, head_dim]")
    options = read_options(q, causal, causal_align, window, chunk, softcap, scale, dropout, impl)
    check_offsets(cu_seqlens_q, cu_seqlens_k, q)
    extras = Extras(read_sinks(sinks, q), cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    q, k, v = (tensor.transpose(0, 1).unsqueeze(0) for tensor in (q, k, v))
    o, lse = _attend(q, k, v, extras, options, return_lse)
    o = o.squeeze(0).transpose(0, 1)
    return (o, lse.squeeze(0)) if return_lse and lse is not None else o
