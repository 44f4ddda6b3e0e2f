"""Causal serving problems as the host hands them to an implementation, with their right answers."""

import oracle
import torch

from attnbench._abi import Dtype
from attnbench._problem import FP8, Pages, Problem

BATCHES = [
    {"queries": (1, 70, 3), "keys": (300, 70, 17)},
    {"queries": (1, 1), "keys": (5, 260)},
    {"queries": (4, 0, 9), "keys": (4, 0, 9)},
    {"queries": (2, 2), "keys": (33, 33), "dense": True},
]


def draw(queries, keys, dense=False, page_size=0, mla=False, quantised="", scalar_scales=False, **fields):
    """The problem, its q, k and v, and o. The tensors that `quantised` does not name are in fp64."""
    torch.manual_seed(0)
    kv_heads, head_dim = (1, 576) if mla else (2, 64)
    shapes = (sum(queries), 4, head_dim), *[(sum(keys), kv_heads, head_dim)] * 2
    stored, real, scales = {}, {}, {}
    for name, shape, counts in zip("qkv", shapes, (queries, keys, keys), strict=True):
        stored[name] = real[name] = (
            torch.randn(shape).to(FP8 if name in quantised else torch.float64).split(counts)
        )
        if name in quantised:
            drawn = torch.rand((1, 1) if scalar_scales else (len(keys), kv_heads)) + 0.5
            scales[f"{name}_scale"] = drawn.expand(len(keys), kv_heads)
            real[name] = [*map(oracle.dequantised, stored[name], scales[f"{name}_scale"])]
    if mla:
        real["v"] = [rows[..., :512] for rows in real["k"]]
    expected, _ = oracle.by_sequence(
        zip(*real.values(), strict=True), causal=True, scale=0.1, window=fields.get("window")
    )

    batch = len(keys) if dense else 1
    q, k, v, expected = (
        rows.unflatten(0, (batch, -1)) for rows in (*map(torch.cat, stored.values()), expected)
    )
    if page_size:
        (k, table), (v, _) = (oracle.into_pages(stored[name], page_size) for name in "kv")
        fields["pages"] = Pages(page_size, len(k), table, torch.tensor(keys, dtype=torch.int32))
    if not dense:
        fields |= {"lengths": queries, "kv_lengths": None if keys == queries else keys}
    problem = Problem(
        batch=batch, heads=4, kv_heads=kv_heads, seq=sum(queries) // batch, seq_kv=sum(keys) // batch,
        head_dim=head_dim, v_head_dim=512 * mla, mla=mla, causal=True, scale=0.1, device=torch.device("cpu"),
        dtype=Dtype.E4M3 if "q" in quantised else Dtype.BF16, kv_dtype=Dtype.E4M3 * (quantised == "kv"),
        **scales, **fields,
    )  # fmt: skip
    return problem, [x.transpose(1, 2) for x in (q, k, k[..., :512] if mla else v)], expected.transpose(1, 2)
