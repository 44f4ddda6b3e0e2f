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


def by_sequence(sequences, **options):
    """On a (q, k, v) for each sequence, each [tokens, heads, head_dim]. Gives packed results."""
    results = [attention_and_lse(*(x.transpose(0, 1)[None] for x in one), **options) for one in sequences]
    return torch.cat([o[0].transpose(0, 1) for o, _ in results]), torch.cat([lse[0] for _, lse in results], 1)


def from_pages(cache, page_table, lengths):
    """Each sequence's rows, from [pages, page_size, heads, head_dim]."""
    cache, size = cache.double(), cache.size(1)
    rows = zip(page_table.long(), lengths.tolist(), strict=True)
    return [cache[pages[: -(-length // size)]].flatten(0, 1)[:length] for pages, length in rows]


def into_pages(sequences, page_size):
    """The reverse: a cache and its table, with shuffled pages and NaN in every unused slot."""
    counts = [-(-len(rows) // page_size) for rows in sequences]
    order = torch.randperm(sum(counts) + 1, generator=torch.Generator().manual_seed(1))
    cache = torch.full((len(order), page_size, *sequences[0].shape[1:]), torch.nan, dtype=torch.float64)
    table = torch.full((len(counts), max(counts) + 1), order[-1], dtype=torch.int32)
    for index, (rows, pages) in enumerate(zip(sequences, order[:-1].split(counts), strict=True)):
        table[index, : len(pages)] = pages
        keys = torch.arange(len(rows))
        cache[pages[keys // page_size], keys % page_size] = rows.double().cpu()
    return cache.to(sequences[0].dtype).to(sequences[0].device), table.to(sequences[0].device)


def dequantised(rows, scales):
    """[tokens, heads, head_dim] times a scale for each KV head."""
    return rows.double() * scales.double().repeat_interleave(rows.size(1) // len(scales))[:, None]


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()
