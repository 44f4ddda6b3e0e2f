"""FlashInfer's batch wrappers. They schedule on the host, in `plan`, which is outside the timer."""

import copy
import functools
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

from attnbench import Unsupported
from attnbench._abi import Feature
from attnbench._host.implementation import FLASH_FEATURES, FP8_FEATURES, Attention, offsets
from attnbench._host.package import Packaged
from attnbench._problem import FP8, MLA_HEAD_DIMS, Problem

_HEAD_DIMS = (64, 64), (128, 128), (256, 256), (192, 128)
_WORKSPACE_BYTES = 256 * 2**20  # for the partial results of split keys
_FEW_QUERIES = 64  # up to which the portable kernel, which splits the keys, may beat Hopper's
_TUNING_LAUNCHES = 7
_HOLD_CYCLES = 2_000_000  # a millisecond or so, in which Python enqueues a launch
_FLUSH_BYTES = 128 * 2**20
_HOST = torch.device("cpu")

# Each plans one wrapper. What it returns takes q as [tokens, heads, head_dim], and k and v as
# [pages or batch, tokens, kv_heads, head_dim].
Planner = Callable[[Any, Problem], Attention]


def _workspace(problem: Problem) -> torch.Tensor:
    return torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=problem.device)


def _flattened(tensor: torch.Tensor) -> torch.Tensor:
    """A copy would be timed."""
    try:
        return tensor.view(-1, *tensor.shape[2:])
    except RuntimeError as error:
        raise Unsupported("it takes a batch only with its tokens end to end, as in bshd") from error


class _PageLists:
    """FlashInfer's form of a page table. Without one, a batch entry or a packed token stands for a page."""

    def __init__(self, problem: Problem) -> None:
        pages = problem.pages
        self.size = pages.size if pages else 1 if problem.lengths else problem.seq_kv
        self.lengths = torch.tensor(problem.key_counts, dtype=torch.int32)
        counts = (self.lengths + self.size - 1) // self.size
        self.starts = offsets(counts.tolist(), _HOST)
        self.last_lengths = self.lengths - (counts - 1).clamp(min=0) * self.size
        if pages:
            used = torch.arange(pages.table.size(1)) < counts[:, None]
            self.indices = pages.table.cpu()[used].to(problem.device)
        else:
            self.indices = torch.arange(int(counts.sum()), dtype=torch.int32, device=problem.device)


def _scales(problem: Problem) -> dict[str, float]:
    scales = {"q_scale": problem.q_scale, "k_scale": problem.k_scale, "v_scale": problem.v_scale}
    return {name: float(scale[0, 0]) for name, scale in scales.items() if scale is not None}


def _shared_options(problem: Problem) -> dict[str, object]:
    return {
        "sm_scale": problem.scale,
        "q_data_type": problem.torch_dtype,
        "kv_data_type": problem.kv_torch_dtype,
    }


def _head_options(problem: Problem) -> dict[str, object]:
    return _shared_options(problem) | {
        "num_qo_heads": problem.heads,
        "num_kv_heads": problem.kv_heads,
        "logits_soft_cap": problem.softcap,
    }


def _prefill_options(problem: Problem) -> dict[str, object]:
    return _head_options(problem) | {
        "head_dim_qk": problem.head_dim,
        "head_dim_vo": problem.value_dim,
        "causal": problem.causal,
        "window_left": problem.band[0] if problem.window else -1,
        "o_data_type": problem.output_dtype,
    }


def _scaled_run(wrapper: Any, problem: Problem, backend: str) -> Callable[..., torch.Tensor]:
    """Hopper's FP8 kernel takes its scales by position. By keyword, V's costs a pass over the output."""
    scales = _scales(problem)
    if backend == "fa3":
        return lambda *tensors, **more: wrapper.run(*tensors, *scales.values(), **more)
    return functools.partial(wrapper.run, **scales)


def _ragged(package: Any, problem: Problem, backend: str = "auto") -> Attention:
    wrapper = package.BatchPrefillWithRaggedKVCacheWrapper(_workspace(problem), backend=backend)
    starts = (offsets(counts, _HOST) for counts in (problem.query_counts, problem.key_counts))
    wrapper.plan(*starts, **_prefill_options(problem))
    run = _scaled_run(wrapper, problem, backend)
    return lambda q, k, v: run(q, _flattened(k), _flattened(v))


def _prefill(package: Any, problem: Problem, backend: str = "auto") -> Attention:
    wrapper = package.BatchPrefillWithPagedKVCacheWrapper(_workspace(problem), backend=backend)
    pages, queries = _PageLists(problem), offsets(problem.query_counts, _HOST)
    wrapper.plan(
        queries,
        pages.starts,
        pages.indices,
        pages.last_lengths,
        page_size=pages.size,
        **_prefill_options(problem),
    )
    run = _scaled_run(wrapper, problem, backend)
    # Left to allocate its output, this wrapper clears it first.
    shape = sum(problem.query_counts), problem.heads, problem.value_dim
    return lambda q, k, v: run(q, (k, v), out=q.new_empty(shape, dtype=problem.output_dtype))


def _decode(package: Any, problem: Problem) -> Attention:
    wrapper = package.BatchDecodeWithPagedKVCacheWrapper(_workspace(problem), use_tensor_cores=True)
    pages = _PageLists(problem)
    wrapper.plan(
        pages.starts,
        pages.indices,
        pages.last_lengths,
        head_dim=problem.head_dim,
        page_size=pages.size,
        window_left=problem.band[0] if problem.window else -1,
        **_head_options(problem),
    )
    run = _scaled_run(wrapper, problem, "auto")
    return lambda q, k, v: run(q, (k, v))


def _persistent(package: Any, problem: Problem) -> Attention:
    """Its one kernel for a mix of prefill and decode."""
    wrapper, pages = package.BatchAttention(device=problem.device), _PageLists(problem)
    wrapper.plan(
        offsets(problem.query_counts, _HOST),
        pages.starts,
        pages.indices,
        pages.lengths,
        head_dim_qk=problem.head_dim,
        head_dim_vo=problem.value_dim,
        page_size=pages.size,
        causal=problem.causal,
        **_head_options(problem),
    )
    run = functools.partial(wrapper.run, logits_soft_cap=problem.softcap, **_scales(problem))
    return lambda q, k, v: run(q, (k, v))[0]


def _mla(package: Any, problem: Problem) -> Attention:
    wrapper, pages = package.BatchMLAPagedAttentionWrapper(_workspace(problem)), _PageLists(problem)
    scale = _scales(problem).get("k_scale")
    queries = offsets(problem.query_counts, _HOST)
    wrapper.plan(
        metadata=package.mla.MLAPlanMetadata.csr(queries, pages.starts, pages.indices.cpu(), pages.lengths),
        num_heads=problem.heads,
        head_dim_ckv=problem.value_dim,
        head_dim_kpe=problem.head_dim - problem.value_dim,
        page_size=pages.size,
        causal=problem.causal,
        scale_mode="default" if scale is None else "kv-per-tensor",
        **_shared_options(problem),
    )
    run = functools.partial(wrapper.run, ckv_scale=scale, kpe_scale=scale)
    return lambda q, k, v: run(query=q, kv_cache=k.view(-1, pages.size, problem.head_dim))


def _is_latent(problem: Problem) -> bool:
    return problem.mla and (problem.head_dim, problem.value_dim) == MLA_HEAD_DIMS


def _planners(problem: Problem) -> dict[str, Planner]:
    """The wrappers that may be the fastest, by the name that a row gives as its variant."""
    if _is_latent(problem):
        return {"mla": _mla}
    most_queries, fewest_queries = max(problem.query_counts), min(problem.query_counts)
    if problem.torch_dtype == FP8:
        if problem.pages is None:
            return {"ragged-fa3": functools.partial(_ragged, backend="fa3")}
        return {"prefill-fa3": functools.partial(_prefill, backend="fa3"), "prefill": _prefill}
    planners: dict[str, Planner] = {"prefill": _prefill} if problem.pages else {"ragged": _ragged}
    if problem.pages is None:
        if most_queries <= _FEW_QUERIES:
            planners["ragged-fa2"] = functools.partial(_ragged, backend="fa2")
    elif not problem.v_head_dim:
        if most_queries == fewest_queries == 1:
            planners["decode"] = _decode
        if fewest_queries <= _FEW_QUERIES and not problem.window:
            planners["persistent"] = _persistent
    return planners


def _time_ms(launch: Callable[[], object], device: torch.device) -> float:
    """With a cold L2, and without Python's own time."""
    launch()
    flushed, times = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=device), []
    for _ in range(_TUNING_LAUNCHES):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flushed.zero_()
        torch.cuda._sleep(_HOLD_CYCLES)
        start.record()
        launch()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(statistics.median(times))


class FlashInfer(Packaged):
    features = (
        FLASH_FEATURES | Feature.SCALE | Feature.SOFTCAP | Feature.KV_LENGTHS | Feature.V_HEAD_DIM
        | Feature.PAGES | Feature.MLA | FP8_FEATURES | Feature.SCALAR_SCALES
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        super().__init__(name, "flashinfer-python", ("flashinfer",), "BatchAttention")

    def plan(self, problem: Problem) -> int:
        if problem.has_backward:
            raise Unsupported("FlashInfer has no backward pass")
        if _is_latent(problem):
            if problem.kv_heads > 1 or problem.window or problem.softcap or problem.torch_dtype == FP8:
                raise Unsupported("MLA needs one KV head and 16-bit queries, without a window or a softcap")
        elif (problem.head_dim, problem.value_dim) not in _HEAD_DIMS:
            raise Unsupported("the head sizes must be 64, 128, 256, 192/128, or 576/512 under mla")
        if problem.window and not problem.causal:
            raise Unsupported("a window needs a causal mask")
        if problem.causal and problem.seq > problem.seq_kv:
            raise Unsupported("a causal mask needs at least as many keys as queries")
        if problem.torch_dtype == FP8 and (problem.softcap or problem.v_head_dim):
            raise Unsupported("its FP8 kernel has no softcap, and one head size")
        return 0

    def _with_variant(self, variant: str) -> "FlashInfer":
        chosen = copy.copy(self)
        chosen.variant = variant
        return chosen

    def fastest(self, problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> "FlashInfer":
        choices = [self._with_variant(variant) for variant in _planners(problem)]
        if len(choices) == 1:
            return choices[0]
        times = {}
        for choice in choices:
            try:
                times[choice] = _time_ms(functools.partial(choice.bind(problem), q, k, v), problem.device)
            except Exception as error:
                torch.cuda.synchronize(problem.device)  # which raises if the device has faulted
                reason = str(error).strip().partition("\n")[0]
                print(
                    f"attnbench: {self.name} cannot use its {choice.variant} wrapper: {reason}",
                    file=sys.stderr,
                )
        return min(times, key=times.__getitem__, default=choices[0])  # which then fails again, for the row

    def bind(self, problem: Problem) -> Attention:
        run = _planners(problem)[self.variant](self.module, problem)

        def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            o = run(_flattened(q.transpose(1, 2)), k.transpose(1, 2), v.transpose(1, 2))
            return o.view(problem.batch, problem.seq, *o.shape[1:]).transpose(1, 2)

        return attention
