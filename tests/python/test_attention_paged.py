"""attention_paged, and MLA in all three functions."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import oracle

import attnbench
from attnbench import _library, _operators

LIMIT = 2e-3  # in float16
MIXED = (1, 70, 0, 3, 1), (700, 70, 9, 130, 1)
DECODES = (1, 2, 4), (300, 65, 4)


def integers(values, device):
    return torch.tensor([*values], dtype=torch.int32, device=device)


def draw(device, requests=MIXED, page_size=16, heads=(8, 2), head_dim=64, dtype=torch.float16):
    """The tensors of a call, and its keywords. At MLA's size V is a view of K."""
    queries, keys = requests
    q = torch.randn(sum(queries), heads[0], head_dim, dtype=dtype, device=device)
    (k, table), (v, _) = (
        oracle.into_pages(rows.split(keys), page_size)
        for rows in torch.randn(2, sum(keys), heads[1], head_dim, dtype=dtype, device=device)
    )
    starts = integers(itertools.accumulate(queries, initial=0), device)
    lists = {"page_table": table, "kv_lengths": integers(keys, device), "cu_seqlens_q": starts}
    return (q, k, k[..., :512] if head_dim == 576 else v), lists


def exact(q, k, v, *, page_table, kv_lengths, cu_seqlens_q, **options):
    keys, values = (oracle.from_pages(cache, page_table, kv_lengths) for cache in (k, v))
    return oracle.by_sequence(
        zip(q.split(cu_seqlens_q.diff().tolist()), keys, values, strict=True), **options
    )


def assert_right(tensors, keywords, function=attnbench.attention_paged, limit=LIMIT):
    o, lse = function(*tensors, **keywords, return_lse=True)
    expected_o, expected_lse = exact(*tensors, **keywords)
    assert (o.shape, o.dtype) == (expected_o.shape, tensors[0].dtype)
    assert oracle.relative_error(o, expected_o) < limit
    assert oracle.relative_error(lse, expected_lse) < limit


@pytest.mark.parametrize(
    ("page_size", "options"),
    [
        (1, {"causal": True}),
        (7, {"causal": True, "window": 40, "scale": 0.2}),
        (16, {}),
        (64, {"causal": True, "chunk": 50}),
        (256, {"causal": True, "causal_align": "top-left", "softcap": 2.0}),
    ],
    ids=str,
)
def test_a_mixed_batch_in_shuffled_pages(kernel_device, page_size, options):
    tensors, lists = draw(kernel_device, page_size=page_size)
    assert_right(tensors, lists | options)
    assert_right(tensors, lists | options | {"sinks": torch.randn(8, device=kernel_device) + 2})


@pytest.mark.parametrize(
    ("dtype", "head_dim", "limit"), [(torch.bfloat16, 128, 1.5e-2), (torch.float32, 20, 1e-5)]
)
def test_other_dtypes_and_sizes(kernel_device, dtype, head_dim, limit):
    assert_right(*draw(kernel_device, dtype=dtype, head_dim=head_dim), limit=limit)


def test_caches_and_tables_are_read_in_place_whatever_their_strides(kernel_device, monkeypatch):
    (q, k, v), lists = draw(kernel_device)
    side_by_side = torch.cat([k, v], 3).transpose(1, 2).contiguous().transpose(1, 2)
    lists["page_table"] = lists["page_table"].repeat(1, 2)[:, :45]
    enqueue, seen = _library._enqueue, []

    def watched(backward, params, *rest):
        seen.extend([params.k.data, params.v.data, params.options.contents.paging.table])
        enqueue(backward, params, *rest)

    monkeypatch.setattr(_library, "_enqueue", watched)
    k, v = side_by_side.chunk(2, 3)
    assert_right((q, k, v), lists)
    assert seen == [k.data_ptr(), v.data_ptr(), lists["page_table"].data_ptr()]
    lists["page_table"] = lists["page_table"].T.contiguous().T
    assert_right((q, k.mT.contiguous().mT, v), lists)


def test_padding_tokens_and_sequences_without_keys_give_zeros(kernel_device):
    (q, k, v), lists = draw(kernel_device, DECODES)
    lists["kv_lengths"][1] = 0
    o = attnbench.attention_paged(torch.cat([q, q]), k, v, **lists, max_seqlen_q=4)
    assert oracle.relative_error(o[:7], exact(q, k, v, **lists)[0]) < LIMIT
    assert not o[1:3].any()
    assert not o[7:].any()
    lists["page_table"] = lists["page_table"][:, :0]
    assert not attnbench.attention_paged(q, k, v, **lists).any()


def skip_unless_hopper(device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")


def test_mla_in_pages_in_a_batch_and_packed(kernel_device):
    skip_unless_hopper(kernel_device)
    options = {"causal": True, "scale": 192**-0.5}
    (q, k, v), lists = draw(kernel_device, DECODES, 64, (16, 1), 576)
    assert_right((q, k, v), lists | options)
    expected, _ = exact(q, k, v, **lists, **options)

    rows = torch.cat(oracle.from_pages(k, lists["page_table"], lists["kv_lengths"])).half()
    starts = {
        "cu_seqlens_q": lists["cu_seqlens_q"],
        "cu_seqlens_k": integers([0, 300, 365, 369], kernel_device),
    }
    o = attnbench.attention_varlen(q, rows, rows[..., :512], **starts, **options)
    assert oracle.relative_error(o, expected) < LIMIT

    q, k = q[:1].transpose(0, 1)[None], rows[:300].transpose(0, 1)[None]
    assert (
        oracle.relative_error(attnbench.attention(q, k, k[..., :512], **options)[0, :, 0], expected[0])
        < LIMIT
    )
    with pytest.raises(ValueError, match=r"v must be the view k\[..., :512\]"):
        attnbench.attention(q, k, k[..., 64:], **options)  # with the strides of the call before


def test_the_operator_passes_opcheck(kernel_device):
    (q, k, v), lists = draw(kernel_device, DECODES)
    tensors = q.transpose(0, 1)[None], k.nan_to_num().transpose(1, 2), v.nan_to_num().transpose(1, 2)
    rest = *_library.Extras(**lists), *_library.Options(True, False, 0, 0, 0.0, 0.1, 0.0, "")
    torch.library.opcheck(_operators.forward_operator, (*tensors, *rest))


def test_one_graph_serves_every_batch(kernel_device):
    compiled = torch.compile(attnbench.attention_paged, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_right(*draw(kernel_device), compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_right(*draw(kernel_device, ((1, 2, 4), (300, 65, 4))), compiled)


def test_the_compiler_keeps_v_a_view_of_k(kernel_device):
    skip_unless_hopper(kernel_device)

    @torch.compile(fullgraph=True)
    def decode(q, k, _, **keywords):
        return attnbench.attention_paged(q, k, k[..., :512], **keywords)

    assert_right(*draw(kernel_device, DECODES, 64, (16, 1), 576), decode)


def test_under_autocast_the_queries_take_the_caches_dtype(kernel_device, monkeypatch):
    (q, k, v), lists = draw(kernel_device, DECODES)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: True)
    assert attnbench.attention_paged(q.float(), k, v, **lists).dtype == k.dtype


def test_an_input_that_requires_a_gradient_is_refused(kernel_device):
    (q, k, v), lists = draw(kernel_device, DECODES)
    with pytest.raises(attnbench.Unsupported, match="no backward pass for pages"):
        attnbench.attention_paged(q.requires_grad_(), k, v, **lists)
    with torch.no_grad():
        assert_right((q, k, v), lists)


@pytest.mark.parametrize(
    ("name", "change", "kind", "message"),
    [
        ("k_cache", lambda x: x[0], ValueError, r"k_cache must have the shape \[pages, page_size"),
        ("v_cache", lambda x: x[1:], ValueError, "same shape but for the last axis"),
        ("q", lambda x: x[:, :3], ValueError, "3 heads must be a multiple of k's 2"),
        ("page_table", lambda x: x.long(), TypeError, "page_table must have the dtype torch.int32"),
        ("kv_lengths", lambda x: x[1:], ValueError, "kv_lengths must have 3 entries"),
        ("cu_seqlens_q", lambda x: x[1:], ValueError, "cu_seqlens_q 4, not 3 and 3"),
        ("cu_seqlens_q", lambda x: None, TypeError, "cu_seqlens_q must be a torch.Tensor"),
    ],
)
def test_bad_arguments_are_named(name, change, kind, message):
    tensors, lists = draw("cpu", DECODES)
    arguments = dict(zip(("q", "k_cache", "v_cache"), tensors, strict=True)) | lists
    with pytest.raises(kind, match=message):
        attnbench.attention_paged(**arguments | {name: change(arguments[name])})


@pytest.mark.gpu
def test_a_cuda_graph_replays_with_other_lengths_and_gives_the_same_bits():
    tensors, lists = draw("cuda", ((1, 40, 3), (5000, 300, 130)))
    attnbench.attention_paged(*tensors, **lists, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o = attnbench.attention_paged(*tensors, **lists, causal=True)
    lists["cu_seqlens_q"].copy_(integers([0, 30, 31, 44], "cuda"))
    lists["kv_lengths"].copy_(integers([3001, 17, 130], "cuda"))
    graph.replay()
    assert oracle.relative_error(o, exact(*tensors, **lists, causal=True)[0]) < LIMIT
    assert torch.equal(o, attnbench.attention_paged(*tensors, **lists, causal=True))
