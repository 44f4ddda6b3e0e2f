"""Attention by its definition, in fp64, with the mask worked out pair by pair."""

import torch


def visible(seq, seq_kv, causal=False, window=None, causal_align="bottom-right"):
    distance = torch.arange(seq_kv)[None, :] - torch.arange(seq)[:, None]
    if causal_align == "bottom-right":
        distance -= seq_kv - seq
    mask = torch.ones(seq, seq_kv, dtype=torch.bool)
    if causal:
        mask &= distance <= 0
    if window:
        mask &= distance.abs() < window
    return mask


def attention(q, k, v, scale=None, **mask_options):
    q, k, v = (tensor.double() for tensor in (q, k, v))
    k, v = (tensor.repeat_interleave(q.size(1) // k.size(1), dim=1) for tensor in (k, v))
    mask = visible(q.size(2), k.size(2), **mask_options).to(q.device)
    scores = q @ k.transpose(2, 3) * (scale or q.size(3) ** -0.5)
    return (torch.softmax(scores.masked_fill(~mask, -1e300), dim=3) * mask) @ v


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()
