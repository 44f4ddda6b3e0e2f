"""Plug-in functions with the keywords of training."""

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa


def plain(q, k, v, *, causal):
    return sdpa(q, k, v, is_causal=causal, enable_gqa=True)


def everything(q, k, v, *, causal=False, lengths=None, dropout=0.0, block_mask=None, mask=None):
    def ones(size):
        return torch.ones(size, size, dtype=torch.bool, device=q.device)

    seq = q.size(2)
    visible = torch.block_diag(*map(ones, lengths or [seq]))
    if block_mask is not None:
        block = torch.arange(seq, device=q.device) // 128
        visible &= block_mask[block[:, None], block]
    if mask is not None:
        visible &= mask
    return sdpa(q, k, v, visible.tril() if causal else visible, dropout, enable_gqa=True)


def halving(q, k, v, *, mask, dropout=0.0):
    return everything(q, k, v, mask=mask, dropout=dropout) / 2


def nan_under_dropout(q, k, v, *, mask, dropout=0.0):
    return everything(q, k, v, mask=mask) + (torch.nan if dropout else 0)


def clearing_the_mask(q, k, v, *, mask, dropout=0.0):
    o = everything(q, k, v, mask=mask, dropout=dropout)
    mask.zero_()
    return o
