"""attn_implementation="attnbench" for Hugging Face Transformers 5."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from transformers import AttentionInterface, AttentionMaskInterface

from attnbench import Unsupported
from attnbench._attention import attention, attention_varlen
from attnbench._transformers_masks import Visibility, describe_mask, require

__all__ = ["register"]

# What models pass to change the result, or to ask for more than it.
_REFUSED = {
    "position_bias": "a bias on the scores",
    "head_mask": "a mask of heads",
    "indices": "keys picked by index",
    "block_indices": "blocks picked by index",
    "cache": "a paged cache",
    "output_attentions": "returning the weights",
}


# What each tensor of offsets was last checked for, so that only a pass's first layer waits for the device.
_checked = WeakIdKeyDictionary()


def _require_cover(offsets: Tensor, tokens: int) -> None:
    """Models hand the same offsets to all their layers, also to those that see other tokens."""
    if not torch.compiler.is_compiling():
        state = tokens, None if offsets.is_inference() else offsets._version
        if _checked.get(offsets) == state:
            return
    require(
        (offsets[0] == 0) & (offsets[-1] == tokens),
        "attnbench needs cu_seq_lens that span all the tokens of every attention layer, padding included",
    )
    if not torch.compiler.is_compiling():
        _checked[offsets] = state


def _cut_further(
    visibility: Visibility, cu_seq_lens: tuple[Tensor, Tensor], query: Tensor, key: Tensor
) -> tuple[Tensor, Tensor]:
    """The caller's offsets, and the places where the mask cuts the tokens too."""
    for offsets, tensor in zip(cu_seq_lens, (query, key), strict=True):
        _require_cover(offsets, tensor.size(0) * tensor.size(2))
    bounds = [bound for bound in (visibility.kv_starts, visibility.kv_lengths) if bound is not None]
    if not bounds and visibility.offsets is None:
        return cu_seq_lens
    refusal = "attnbench does not support cu_seq_lens beside a mask over other keys"
    if query.size(2) != key.size(2) or cu_seq_lens[0].shape != cu_seq_lens[1].shape:
        raise Unsupported(refusal)
    if cu_seq_lens[0] is not cu_seq_lens[1]:
        require((cu_seq_lens[0] == cu_seq_lens[1]).all(), refusal)
    rows = torch.arange(query.size(0), device=query.device) * query.size(2)
    cuts = [cu_seq_lens[1], rows, *(rows + bound.to(rows.device) for bound in bounds)]
    cuts += [] if visibility.offsets is None else [visibility.offsets[1]]
    merged = torch.cat([cut.to(rows.device) for cut in cuts]).sort().values
    return merged, merged


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Visibility | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """From [batch, heads, seq, head_dim] to [batch, seq, heads, head_dim]."""
    for name, value_given in others.items():
        if name in _REFUSED and value_given is not None and value_given is not False:
            raise Unsupported(f"attnbench does not support {_REFUSED[name]} ({name})")

    mask = None
    if isinstance(attention_mask, Visibility):
        visibility = attention_mask
    elif attention_mask is None:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        visibility = Visibility(causal, sliding_window)
    elif attention_mask.dtype == torch.bool and attention_mask.shape[:-2] == (1, 1) and cu_seq_lens_q is None:
        mask, visibility = attention_mask.expand(1, 1, query.size(2), key.size(2)), Visibility(causal=False)
    else:
        raise Unsupported("attnbench takes a mask of your own only as [1, 1, seq, seq_kv] booleans")

    offsets = visibility.offsets
    if cu_seq_lens_q is not None and cu_seq_lens_k is not None:
        offsets = _cut_further(visibility, (cu_seq_lens_q, cu_seq_lens_k), query, key)

    shared: dict[str, Any] = {
        "causal": visibility.causal, "window": visibility.window, "scale": scaling, "softcap": softcap,
        "sinks": s_aux, "dropout": dropout,
    }  # fmt: skip
    if offsets is None:
        # A model's layers may lie on several devices.
        for name, bound in ("kv_starts", visibility.kv_starts), ("kv_lengths", visibility.kv_lengths):
            if bound is not None:
                shared[name] = bound.to(query.device)
        if not visibility.causal and query.size(2) == key.size(2):  # padding must not move a window
            shared["causal_align"] = "top-left"
        return attention(query, key, value, mask=mask, **shared).transpose(1, 2).contiguous(), None
    q, k, v = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
    cu_seqlens_q, cu_seqlens_k = (own.to(q.device, torch.int32) for own in offsets)
    o = attention_varlen(q, k, v, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, **shared)
    return o.unflatten(0, (query.size(0), query.size(2))).contiguous(), None


def register() -> None:
    """Lets models be made or loaded with attn_implementation="attnbench"."""
    AttentionInterface.register("attnbench", _attend)
    AttentionMaskInterface.register("attnbench", describe_mask)  # or models would pass no mask at all
