"""FlashAttention 2, 3 and 4, from their own packages."""

import inspect
from dataclasses import dataclass

import torch

from attnbench import Unsupported
from attnbench._abi import Feature
from attnbench._host.implementation import FLASH_FEATURES, Attention, by_token, packings
from attnbench._host.package import Packaged
from attnbench._problem import FP8, FP8_HEAD_DIM_MULTIPLE, HEAD_DIM_MULTIPLE, MAX_HEAD_DIM, Pages, Problem


@dataclass(frozen=True)
class _Package:
    distribution: str
    modules: tuple[str, ...]  # where its releases have kept flash_attn_func
    features: Feature  # beyond those that all three have


_SHARED_FEATURES = (
    FLASH_FEATURES | Feature.SCALE | Feature.SOFTCAP | Feature.KV_LENGTHS | Feature.PAGES | Feature.MLA
)
_PACKAGES = {
    "flash-attn-2": _Package("flash-attn", ("flash_attn",), Feature.OWN_DROPOUT),
    "flash-attn-3": _Package(
        "flash-attn-3",
        ("flash_attn_3.flash_attn_interface", "flash_attn_interface"),
        Feature.V_HEAD_DIM | Feature.CHUNK | Feature.E4M3,
    ),
    "flash-attn-4": _Package("flash-attn-4", ("flash_attn.cute",), Feature.V_HEAD_DIM | Feature.SINKS),
}
NAMES = frozenset(_PACKAGES)

_FA2_PAGE_MULTIPLE = 256


def _is_latent(problem: Problem) -> bool:
    """Whether it takes the packages' MLA form, in which Q's first channels meet V and the rest K's last."""
    return problem.mla and problem.head_dim > MAX_HEAD_DIM


class FlashAttn(Packaged):
    def __init__(self, name: str) -> None:
        package = _PACKAGES[name]
        super().__init__(name, package.distribution, package.modules, "flash_attn_func")
        self.features = _SHARED_FEATURES | package.features

    def plan(self, problem: Problem) -> int:
        second = self.name == "flash-attn-2"
        multiple = FP8_HEAD_DIM_MULTIPLE if problem.torch_dtype == FP8 else HEAD_DIM_MULTIPLE
        head_dim = problem.head_dim - problem.value_dim if _is_latent(problem) else problem.head_dim
        if not 0 < head_dim <= MAX_HEAD_DIM or (head_dim % multiple and not second):
            raise Unsupported(f"head_dim {problem.head_dim} is not supported")
        if problem.value_dim % multiple and problem.v_head_dim:
            raise Unsupported(f"v_head_dim {problem.v_head_dim} is not supported")
        if second and problem.pages and problem.pages.size % _FA2_PAGE_MULTIPLE:
            raise Unsupported(f"page_size must be a multiple of {_FA2_PAGE_MULTIPLE}")
        return 0

    def _chooses_splits(self, problem: Problem) -> bool:
        """Whether to let the package split the keys over SMs as it sees fit. By default it never does."""
        if problem.lengths is not None and problem.kv_lengths is None:
            return False  # it would plan for one sequence, and split a batch that fills the GPU
        if self.name == "flash-attn-4":
            on_gpu = problem.device.type == "cuda"
            return on_gpu and torch.cuda.get_device_capability(problem.device)[0] in (10, 11)
        return self.name == "flash-attn-3"

    def _options(self, problem: Problem) -> dict[str, object]:
        options: dict[str, object] = {"softmax_scale": problem.scale, "causal": problem.causal}
        if problem.deterministic and problem.pages is None:  # it bears only on the backward pass
            options["deterministic"] = True
        if problem.window:
            options["window_size"] = problem.band
        if problem.dropout:
            options["dropout_p"] = problem.dropout
        if problem.softcap:
            options["softcap"] = problem.softcap
        if problem.chunk:
            options["attention_chunk"] = problem.chunk
        if problem.sinks is not None:
            options["learnable_sink"] = problem.sinks
        if problem.torch_dtype == FP8:
            options.update(q_descale=problem.q_scale, k_descale=problem.k_scale, v_descale=problem.v_scale)
        if self._chooses_splits(problem):
            options["num_splits"] = 0
        return options

    def _caller(self, function_name: str, problem: Problem, **more: object) -> Attention:
        """One of the package's functions, on tensors in its own layout."""
        function, options = getattr(self.module, function_name), self._options(problem) | more
        shared = problem.value_dim if _is_latent(problem) else 0

        def call(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            if shared:
                result = function(q[..., shared:], k[..., shared:], v, qv=q[..., :shared], **options)
            else:
                result = function(q, k, v, **options)
            o: torch.Tensor = result[0] if isinstance(result, tuple) else result  # some add the log-sum-exp
            return o

        return call

    def _packed(self, problem: Problem, **more: object) -> Attention:
        queries, keys = packings(problem)
        options: dict[str, object] = {"cu_seqlens_q": queries.starts, "cu_seqlens_k": keys.starts}
        if "max_seqlen_q" in inspect.signature(self.module.flash_attn_varlen_func).parameters:
            options |= {"max_seqlen_q": queries.longest, "max_seqlen_k": keys.longest}
        return self._caller("flash_attn_varlen_func", problem, **options | more)

    def _paged(self, problem: Problem, pages: Pages, packed: bool) -> Attention:
        """None is given a schedule, so those that make one on the device do so in every call."""
        if self.name == "flash-attn-2":
            if packed:
                return self._packed(problem, block_table=pages.table)
            return self._caller(
                "flash_attn_with_kvcache", problem, block_table=pages.table, cache_seqlens=pages.lengths
            )
        options: dict[str, object] = {"page_table": pages.table}
        if packed:
            queries, _ = packings(problem)
            options |= {"cu_seqlens_q": queries.starts, "max_seqlen_q": queries.longest}
        if self.name == "flash-attn-4":
            options |= {"seqused_k": pages.lengths, "max_seqlen_k": max(problem.key_counts)}
            return self._caller("flash_attn_varlen_func", problem, **options)
        options |= {"cache_seqlens": pages.lengths, "num_splits": 0 if self._chooses_splits(problem) else 1}
        return self._caller("flash_attn_with_kvcache", problem, **options)

    def _bind_pages(self, problem: Problem, pages: Pages) -> Attention:
        # Equally many queries make a dense batch, which flash-attn-2 needs in order to split the keys.
        counts = problem.query_counts
        packed = min(counts) != max(counts)
        call = self._paged(problem, pages, packed)
        tokens = (sum(counts),) if packed else (len(counts), counts[0])

        def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            q = q.transpose(1, 2).view(*tokens, problem.heads, problem.head_dim)
            o = call(q, k.transpose(1, 2), v.transpose(1, 2))
            return o.reshape(problem.batch, problem.seq, problem.heads, -1).transpose(1, 2)

        return attention

    def bind(self, problem: Problem) -> Attention:
        if problem.pages is not None:
            return self._bind_pages(problem, problem.pages)
        if problem.lengths is not None:
            return by_token(self._packed(problem))
        call = self._caller("flash_attn_func", problem)
        return lambda q, k, v: call(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)
