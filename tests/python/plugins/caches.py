"""Functions that take paged caches, MLA and FP8, rightly or not."""

import torch

import attnbench


def _by_sequence(tensor, counts):
    return tensor.transpose(1, 2).flatten(0, 1).float().split(counts)


def _from_pages(cache, page_table, lengths):
    size, cache = cache.size(2), cache.transpose(1, 2).float()
    rows = zip(page_table.long(), lengths, strict=True)
    return [cache[pages[: -(-length // size)]].flatten(0, 1)[:length] for pages, length in rows]


def honest(
    q, k, v, *, causal, scale, requests, page_table=None, kv_lengths=None, mla=False, v_head_dim=None,
    q_scale=None, k_scale=None, v_scale=None,
):  # fmt: skip
    queries, keys = zip(*requests or [(q.size(2), k.size(2))] * len(q), strict=True)
    if mla:
        v = k[..., :v_head_dim]
    if page_table is None:
        caches = (_by_sequence(tensor, keys) for tensor in (k, v))
    else:
        caches = (_from_pages(tensor, page_table, kv_lengths.tolist()) for tensor in (k, v))

    def real(rows, scales, index):
        """[heads, tokens, channels]"""
        rows = rows.repeat_interleave(q.size(1) // rows.size(1), 1).transpose(0, 1)
        if scales is None:
            return rows
        return rows * scales[index].repeat_interleave(q.size(1) // k.size(1))[:, None, None]

    results = []
    for index, own in enumerate(zip(_by_sequence(q, queries), *caches, strict=True)):
        own_q, own_k, own_v = map(real, own, (q_scale, k_scale, v_scale), [index] * 3)
        scores = own_q @ own_k.mT * scale
        if causal:
            shown = torch.ones_like(scores, dtype=torch.bool).tril(scores.size(2) - scores.size(1))
            scores = scores.masked_fill(~shown, -torch.inf)
        results.append((scores.softmax(2) @ own_v).transpose(0, 1))
    o = torch.cat(results).unflatten(0, (len(q), -1)).transpose(1, 2)
    return o.to(torch.bfloat16 if q_scale is not None else q.dtype)


def by_offsets(q, k, v, *, causal, scale, page_table, kv_lengths, cu_seqlens_q):
    queries = [q.size(2)] * len(q) if cu_seqlens_q is None else cu_seqlens_q.diff().tolist()
    requests = [*zip(queries, kv_lengths.tolist(), strict=True)]
    return honest(
        q, k, v, causal=causal, scale=scale, requests=requests, page_table=page_table, kv_lengths=kv_lengths
    )


def pages_in_order(q, k, v, *, causal, scale, requests, page_table, kv_lengths):
    table = torch.arange(page_table.numel(), device=q.device).view_as(page_table) % len(k)
    k, v = k.nan_to_num(), v.nan_to_num()
    return honest(
        q, k, v, causal=causal, scale=scale, requests=requests, page_table=table, kv_lengths=kv_lengths
    )


def first_heads_scale(q, k, v, *, causal, scale, requests, k_scale, v_scale, q_scale=None):
    scales = {"q_scale": q_scale, "k_scale": k_scale[:, :1].expand_as(k_scale), "v_scale": v_scale}
    return honest(q, k, v, causal=causal, scale=scale, requests=requests, **scales)


def swallowing(q, k, v, *, causal, scale, requests, **options):
    return honest(q, k, v, causal=causal, scale=scale, requests=requests, **options)


def library(q, k, v, *, causal, scale, page_table, kv_lengths, cu_seqlens_q):
    lists = {"page_table": page_table, "kv_lengths": kv_lengths, "cu_seqlens_q": cu_seqlens_q}
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return attnbench.attention_paged(q[0], k, v, **lists, causal=causal, scale=scale)[None].transpose(1, 2)
