"""Attention by its definition, in fp64, with the mask worked out pair by pair."""

import itertools

import torch


def visible(seq, seq_kv, causal=False, window=None, causal_align="bottom-right", chunk=None, keys=None):
    """`keys` is where the visible ones start and end."""
    first, end = keys or (0, seq_kv)
    key = torch.arange(seq_kv)[None, :]
    diagonal = torch.arange(seq)[:, None] + (end - seq if causal_align == "bottom-right" else 0)
    distance = key - diagonal
    mask = ((first <= key) & (key < end)).repeat(seq, 1)
    if chunk:
        mask &= (key - first) // chunk == (diagonal - first) // chunk
    if causal:
        mask &= distance <= 0
    if window:
        mask &= distance.abs() < window
    return mask


def visible_packed(seq, seq_kv, query_starts, key_starts, **band):
    mask = torch.zeros(seq, seq_kv, dtype=torch.bool)
    for (top, bottom), (left, right) in zip(
        *map(itertools.pairwise, (query_starts, key_starts)), strict=True
    ):
        mask[top:bottom, left:right] = visible(bottom - top, right - left, **band)
    return mask


def attention_and_lse(
    q, k, v, scale=None, softcap=None, sinks=None, mask=None, block_mask=None, kv_starts=None,
    kv_lengths=None, factors=1, **band,
):  # fmt: skip
    """`factors` multiply the weights, as dropout does."""
    batch, heads, seq, seq_kv = *q.shape[:3], k.size(2)
    starts = [0] * batch if kv_starts is None else kv_starts.tolist()
    ends = [seq_kv] * batch if kv_lengths is None else kv_lengths.tolist()
    bounds = [*zip(starts, ends, strict=True)]
    shown = torch.stack([visible(seq, seq_kv, keys=keys, **band) for keys in bounds])[:, None].to(q.device)
    unread = ~torch.stack([visible(1, seq_kv, keys=keys).T for keys in bounds])[:, None].to(q.device)
    k, v = (x.double().masked_fill(unread, 0).repeat_interleave(heads // x.size(1), dim=1) for x in (k, v))
    if mask is not None:
        shown &= mask.to(q.device)
    if block_mask is not None:
        shown &= block_mask.repeat_interleave(128, 0).repeat_interleave(128, 1)[:seq, :seq_kv]
    scores = q.double() @ k.transpose(2, 3) * (scale or q.size(3) ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    scores = scores.masked_fill(~shown, -1e300)
    if sinks is None:
        lse = scores.logsumexp(3).masked_fill(~shown.any(3), -torch.inf)
    else:
        scores = torch.cat(
            [scores, sinks.double().clamp(min=-1e300)[:, None, None].expand(batch, heads, seq, 1)], dim=3
        )
        lse = scores.logsumexp(3)
    return (torch.softmax(scores, dim=3)[..., :seq_kv] * shown * factors) @ v, lse


def attention(q, k, v, **options):
    return attention_and_lse(q, k, v, **options)[0]


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()
