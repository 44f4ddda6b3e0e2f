"""The FlashAttention adapters, against stand-ins that have the packages' own parameters and conventions."""

import ctypes
import dataclasses
import inspect
import sys
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

import oracle
import paged_cases

from attnbench import Unsupported, _abi
from attnbench._host.adapter import Adapter
from attnbench._host.flash_attn import FlashAttn
from attnbench._host.runner import Runner
from attnbench._problem import Problem

PACKED = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
SHARED = "softmax_scale causal window_size softcap deterministic"
# Each package's module, and the keywords that both of its functions have, in 2.8.3, 3.0.0 and 4.0.0b43.
PACKAGES = {
    "flash-attn-2": ("flash_attn", f"{SHARED} dropout_p alibi_slopes return_attn_probs"),
    "flash-attn-3": (
        "flash_attn_3.flash_attn_interface",
        f"{SHARED} qv q_descale k_descale v_descale attention_chunk num_splits pack_gqa sm_margin",
    ),
    "flash-attn-4": ("flash_attn.cute", f"{SHARED} qv learnable_sink num_splits pack_gqa return_lse"),
}
# What flash_attn_varlen_func adds for pages, and the keywords of flash_attn_with_kvcache.
PAGED = {"flash-attn-2": "block_table", "flash-attn-3": "", "flash-attn-4": "seqused_k page_table"}
CACHED = "cache_seqlens softmax_scale causal window_size softcap num_splits"
KV_CACHE = {
    "flash-attn-2": f"{CACHED} block_table",
    "flash-attn-3": f"{CACHED} qv page_table cu_seqlens_q max_seqlen_q attention_chunk "
    "q_descale k_descale v_descale",
    "flash-attn-4": "",
}
PROBLEM = Problem(
    batch=2, heads=4, kv_heads=2, seq=5, seq_kv=9, head_dim=8, dtype=_abi.Dtype.F32, scale=0.3,
    device=torch.device("cpu"),
)  # fmt: skip


def attend(q, k, v, *, softmax_scale, causal, window_size=(-1, -1), qv=None, **options):
    """On [batch, seq, heads, head_dim], with a window that includes both of its ends."""
    if qv is not None:
        assert q.size(3) <= 64
        q, k = torch.cat([q, qv], 3), torch.cat([k, v], 3)
    if "q_descale" in options:
        scales = (options[f"{name}_descale"] for name in "qkv")
        q, k, v = (
            torch.stack([*map(oracle.dequantised, *pair)]) for pair in zip((q, k, v), scales, strict=True)
        )
    distance = torch.arange(k.size(1))[None, :] - torch.arange(q.size(1))[:, None] - (k.size(1) - q.size(1))
    left, right = (torch.inf if side < 0 else side for side in window_size)
    mask = (distance >= -left) & (distance <= (0 if causal else right))
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    o = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=softmax_scale, enable_gqa=True)
    return o.transpose(1, 2)


def attend_varlen(q, k, v, *, cu_seqlens_q=None, cu_seqlens_k=None, qv=None, **options):
    """Both functions that take lengths: the queries are dense or packed, and the keys packed or paged."""
    queries = [q.size(1)] * len(q) if cu_seqlens_q is None else cu_seqlens_q.diff().tolist()
    assert cu_seqlens_q is None or (cu_seqlens_q.dtype, options["max_seqlen_q"]) == (
        torch.int32,
        max(queries),
    )
    lengths = options.get("cache_seqlens", options.get("seqused_k"))
    lengths = cu_seqlens_k.diff() if lengths is None else lengths
    assert (lengths.dtype, options.get("max_seqlen_k", lengths.max())) == (torch.int32, lengths.max())
    table = options.get("page_table", options.get("block_table"))
    k, v = (
        x.split(lengths.tolist()) if table is None else oracle.from_pages(x, table, lengths) for x in (k, v)
    )
    results = []
    for index, own_q in enumerate(q.flatten(0, -3).split(queries)):
        own = {name: value[index, None] for name, value in options.items() if name.endswith("_descale")}
        if qv is not None:
            own["qv"] = qv.flatten(0, -3).split(queries)[index][None]
        results.append(attend(own_q[None], k[index][None], v[index][None], **options | own)[0])
    return torch.cat(results).view(*q.shape[:-1], -1)


@pytest.fixture(params=PACKAGES)
def flash(request, monkeypatch):
    """The adapter. Its `seen` holds the keywords of the latest call."""
    module, keywords = PACKAGES[request.param]
    seen = {}

    def stand_in(compute, names):
        def function(*arguments, **options):
            function.__signature__.bind_partial(*arguments, **options)
            seen.clear()
            seen.update(options)
            o = compute(*arguments, **options)
            return (o, None) if request.param == "flash-attn-4" else o

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in f"q k v {names}".split()]
        function.__signature__ = inspect.Signature(parameters)
        return function

    package = SimpleNamespace(
        flash_attn_func=stand_in(attend, keywords),
        flash_attn_varlen_func=stand_in(attend_varlen, f"{PACKED} {keywords} {PAGED[request.param]}"),
        flash_attn_with_kvcache=stand_in(attend_varlen, KV_CACHE[request.param]),
    )
    monkeypatch.setitem(sys.modules, module, package)
    adapter = FlashAttn(request.param)
    adapter.seen = seen
    return adapter


def inputs(problem):
    torch.manual_seed(0)
    q = torch.randn(problem.batch, 4, problem.seq, 8).double()
    return q, *torch.randn(2, problem.batch, 2, problem.seq_kv, 8).double()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [0, 1, 3])
def test_it_gets_its_own_layout_and_window(flash, causal, window):
    problem = dataclasses.replace(PROBLEM, causal=causal, window=window, deterministic=causal)
    q, k, v = inputs(problem)
    expected = oracle.attention(q, k, v, scale=0.3, causal=causal, window=window)
    assert oracle.relative_error(flash.bind(problem)(q, k, v), expected) < 1e-12
    assert flash.seen.get("deterministic", False) == causal


def test_it_gets_packed_sequences_by_their_offsets(flash):
    problem = dataclasses.replace(PROBLEM, batch=1, seq=9, lengths=(2, 0, 7), causal=True, window=3)
    q, k, v = inputs(problem)
    sequences = zip(*(tensor.split([2, 7], dim=2) for tensor in (q, k, v)), strict=True)
    expected = torch.cat([oracle.attention(*one, scale=0.3, causal=True, window=3) for one in sequences], 2)
    assert oracle.relative_error(flash.bind(problem)(q, k, v), expected) < 1e-12
    assert "num_splits" not in flash.seen


def test_it_gets_requests_by_both_offsets_and_may_split_them(flash):
    problem = dataclasses.replace(PROBLEM, batch=1, lengths=(1, 4), kv_lengths=(3, 6), causal=True, window=3)
    q, k, v = inputs(problem)
    mask = oracle.visible_packed(5, 9, [0, 1, 5], [0, 3, 9], causal=True, window=3)
    expected = oracle.attention(q, k, v, scale=0.3, mask=mask)
    assert oracle.relative_error(flash.bind(problem)(q, k, v), expected) < 1e-12
    assert flash.seen.get("num_splits") == (0 if flash.name == "flash-attn-3" else None)


@pytest.mark.parametrize("batch", paged_cases.BATCHES, ids=str)
def test_it_gets_pages_through_its_own_entry_point(flash, batch):
    problem, tensors, expected = paged_cases.draw(**batch, page_size=256, window=200, deterministic=True)
    flash.plan(problem)
    assert oracle.relative_error(flash.bind(problem)(*tensors), expected) < 1e-12
    assert flash.seen.get("page_table", flash.seen.get("block_table")) is problem.pages.table


def test_only_the_second_declines_small_pages(flash):
    problem, tensors, expected = paged_cases.draw(**paged_cases.BATCHES[0], page_size=16)
    if flash.name == "flash-attn-2":
        with pytest.raises(Unsupported, match="multiple of 256"):
            flash.plan(problem)
    else:
        flash.plan(problem)
        assert oracle.relative_error(flash.bind(problem)(*tensors), expected) < 1e-12


@pytest.mark.parametrize("flash", ["flash-attn-3", "flash-attn-4"], indirect=True)
@pytest.mark.parametrize("page_size", [0, 64])
@pytest.mark.parametrize("batch", paged_cases.BATCHES, ids=str)
def test_mla_splits_the_queries_and_keys_in_two(flash, batch, page_size):
    problem, tensors, expected = paged_cases.draw(**batch, page_size=page_size, mla=True)
    flash.plan(problem)
    assert oracle.relative_error(flash.bind(problem)(*tensors), expected) < 1e-12
    assert flash.seen["qv"].size(-1) == 512


@pytest.mark.parametrize("flash", ["flash-attn-3"], indirect=True)
@pytest.mark.parametrize("page_size", [0, 16])
@pytest.mark.parametrize("batch", paged_cases.BATCHES, ids=str)
def test_fp8_gets_each_sequences_scales(flash, batch, page_size):
    problem, tensors, expected = paged_cases.draw(**batch, page_size=page_size, quantised="qkv")
    flash.plan(problem)
    assert oracle.relative_error(flash.bind(problem)(*tensors), expected) < 1e-12


@pytest.mark.parametrize(
    ("field", "value", "keyword", "packages"),
    [
        ("softcap", 50.0, "softcap", "234"),
        ("chunk", 4, "attention_chunk", "3"),
        ("sinks", torch.zeros(4), "learnable_sink", "4"),
    ],
)
def test_it_claims_the_options_that_the_package_has_and_passes_them_on(
    flash, field, value, keyword, packages
):
    claimed = _abi.Feature[field.upper()] in flash.features
    assert claimed == (flash.name[-1] in packages)
    if claimed:
        flash.bind(dataclasses.replace(PROBLEM, **{field: value}))(*inputs(PROBLEM))
        assert flash.seen[keyword] is value


@pytest.mark.parametrize("capability", [(9, 0), (10, 0), (11, 0), (12, 0)])
def test_it_chooses_its_splits_where_it_can(flash, capability, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    flash.bind(dataclasses.replace(PROBLEM, device=torch.device("cuda")))(*inputs(PROBLEM))
    can = flash.name == "flash-attn-3" or (flash.name == "flash-attn-4" and capability[0] in (10, 11))
    assert flash.seen.get("num_splits") == (0 if can else None)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (AssertionError("(head_dim, head_dim_v)=(192, 192) is not supported on SM100"), "UNSUPPORTED"),
        (RuntimeError("Deterministic backward not supported for hdim 256."), "UNSUPPORTED"),
        (AssertionError("GQA backward assumes 2 warp groups"), "UNSUPPORTED"),
        (RuntimeError("CUDA error: operation not supported"), "ERROR"),
        (RuntimeError("out must have contiguous last dimension"), "ERROR"),
    ],
)
def test_a_refusal_in_the_backward_pass_is_unsupported_and_a_fault_is_not(flash, error, status, monkeypatch):
    def backward(runner):
        raise error

    monkeypatch.setattr(Runner, "backward", backward)
    adapter = Adapter(flash)
    problem = _abi.Problem(head_dim=8, options=ctypes.pointer(_abi.Options()))
    call = _abi.Call(device_kind=_abi.DeviceKind.CPU, problem=ctypes.pointer(problem))
    assert adapter.plugin.plan(call) == _abi.Status.OK
    assert adapter.plugin.backward(call) == _abi.Status[status]
    assert str(error) in call.message.decode()
