"""The FlashInfer adapter, against stand-ins with the conventions of 0.7.8, and the package's signatures."""

import dataclasses
import inspect
import sys
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

import oracle
import paged_cases

from attnbench import Unsupported, _abi
from attnbench._host import flashinfer

MIXED, DECODE, _, DENSE = paged_cases.BATCHES


class Wrapper:
    """Records its calls. `plan` takes the lists that `lists` names, in that order."""

    lists = ""

    def __init__(self, *arguments, **keywords):
        self.calls.append((type(self).__name__, "__init__", arguments, keywords))
        self.backend = keywords.get("backend")

    def plan(self, *arguments, **keywords):
        self.calls.append((type(self).__name__, "plan", arguments, keywords))
        self.planned = (
            dict(zip(self.lists.split(), keywords.get("metadata", arguments), strict=True)) | keywords
        )

    def run(self, *arguments, **keywords):
        self.calls.append((type(self).__name__, "run", arguments, keywords))
        return self.compute(*arguments, **keywords)

    def from_pages(self, cache):
        starts, size = self.planned["kv_indptr"], self.planned["page_size"]
        assert cache.size(1) == size
        lengths = self.planned.get("lengths")
        if lengths is None:
            lengths = ((starts.diff() - 1) * size + self.planned["last"]).clamp(min=0)
        rows = zip(self.planned["indices"].long().split(starts.diff().tolist()), lengths, strict=True)
        return [cache.double()[pages].flatten(0, 1)[:length] for pages, length in rows]

    def attend(self, q, keys, values, *by_position, q_scale=1, k_scale=1, v_scale=1, logits_soft_cap=None):
        assert not by_position or self.backend == "fa3"
        q_scale, k_scale, v_scale = by_position or (q_scale, k_scale, v_scale)
        queries = self.planned.get("qo_indptr", torch.arange(len(q) + 1)).diff().tolist()
        o, _ = oracle.by_sequence(
            zip(q.split(queries), keys, values, strict=True),
            scale=self.planned["sm_scale"] * q_scale * k_scale,
            causal=self.planned.get("causal", True),
            window=self.planned.get("window_left", -1) + 1,
        )
        return o * v_scale

    def compute(self, q, cache, *arguments, **keywords):
        return self.attend(q, *map(self.from_pages, cache), *arguments, **keywords)


class BatchPrefillWithPagedKVCacheWrapper(Wrapper):
    lists = "qo_indptr kv_indptr indices last"

    def compute(self, *arguments, out, **keywords):
        o = super().compute(*arguments, **keywords)
        assert out.shape == o.shape
        return o


class BatchDecodeWithPagedKVCacheWrapper(Wrapper):
    lists = "kv_indptr indices last"


class BatchPrefillWithRaggedKVCacheWrapper(Wrapper):
    lists = "qo_indptr kv_indptr"

    def compute(self, q, k, v, *arguments, **keywords):
        keys = self.planned["kv_indptr"].diff().tolist()
        return self.attend(q, k.split(keys), v.split(keys), *arguments, **keywords)


class BatchAttention(Wrapper):
    lists = "qo_indptr kv_indptr indices lengths"

    def compute(self, *arguments, **keywords):
        return super().compute(*arguments, **keywords), None


class BatchMLAPagedAttentionWrapper(Wrapper):
    lists = BatchAttention.lists

    def compute(self, *, query, kv_cache, ckv_scale, kpe_scale):
        assert ckv_scale == kpe_scale
        assert self.planned["scale_mode"] == ("default" if ckv_scale is None else "kv-per-tensor")
        keys = [rows[:, None] * (ckv_scale or 1) for rows in self.from_pages(kv_cache)]
        return self.attend(query, keys, [rows[..., : self.planned["head_dim_ckv"]] for rows in keys])


@pytest.fixture
def adapter(monkeypatch):
    package = SimpleNamespace(**{wrapper.__name__: wrapper for wrapper in Wrapper.__subclasses__()})
    package.mla = SimpleNamespace(MLAPlanMetadata=SimpleNamespace(csr=lambda *lists: lists))
    monkeypatch.setattr(Wrapper, "calls", [], raising=False)
    monkeypatch.setattr(flashinfer, "_WORKSPACE_BYTES", 16)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "flashinfer", package)
        return flashinfer.FlashInfer("flashinfer")


def run_every_wrapper(adapter, batch, options):
    problem, tensors, expected = paged_cases.draw(**batch, **options, scalar_scales=True)
    adapter.plan(problem)
    for variant in flashinfer._planners(problem):
        adapter.variant = variant
        assert oracle.relative_error(adapter.bind(problem)(*tensors), expected) < 1e-12, variant


OPTIONS = [
    {"page_size": page_size, **more}
    for page_size in (0, 16)
    for more in (
        {},
        {"window": 20},
        {"quantised": "kv"},
        {"quantised": "qkv"},
        {"mla": True},
        {"mla": True, "quantised": "kv"},
    )
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("batch", paged_cases.BATCHES, ids=str)
def test_every_wrapper_gets_the_problem_in_its_own_form(adapter, batch, options):
    run_every_wrapper(adapter, batch, options)


def test_the_package_takes_every_call_that_the_stand_ins_get(adapter):
    package = pytest.importorskip("flashinfer")
    for options in OPTIONS:
        run_every_wrapper(adapter, DECODE, options)
    assert {call[0] for call in Wrapper.calls} == {wrapper.__name__ for wrapper in Wrapper.__subclasses__()}
    for wrapper, method, arguments, keywords in Wrapper.calls:
        inspect.signature(getattr(getattr(package, wrapper), method)).bind(None, *arguments, **keywords)


def test_it_takes_the_fastest_wrapper_that_runs(adapter, monkeypatch, capsys):
    times = iter([ValueError("no such size"), 1.0, 2.0])

    def time_ms(launch, device):
        if isinstance(time := next(times), Exception):
            raise time
        return time

    monkeypatch.setattr(flashinfer, "_time_ms", time_ms)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    problem, tensors, _ = paged_cases.draw(**DECODE, page_size=16)
    assert adapter.fastest(problem, *tensors).variant == "decode"
    assert "cannot use its prefill wrapper: no such size" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"timed_pass": _abi.Pass.BWD}, "no backward pass"),
        ({"head_dim": 72}, "head sizes must be"),
        ({"causal": False, "window": 4}, "needs a causal mask"),
        ({"head_dim": 576, "v_head_dim": 512, "mla": True}, "one KV head"),
        ({"dtype": _abi.Dtype.E4M3, "softcap": 30}, "no softcap"),
    ],
)
def test_what_it_cannot_run_is_declined(adapter, change, message):
    with pytest.raises(Unsupported, match=message):
        adapter.plan(dataclasses.replace(paged_cases.draw(**MIXED)[0], **change))


def test_a_layout_that_would_need_a_copy_is_declined(adapter):
    problem, tensors, _ = paged_cases.draw(**DENSE)
    adapter.variant = "ragged"
    with pytest.raises(Unsupported, match="end to end"):
        adapter.bind(problem)(*(tensor.contiguous() for tensor in tensors))
