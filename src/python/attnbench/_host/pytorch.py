"""PyTorch's own ways to compute attention: the torch-* implementations."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnbench import Unsupported
from attnbench._abi import MASK_BLOCK, Feature
from attnbench._host import Unavailable
from attnbench._host.implementation import (
    BASE_FEATURES,
    MODEL_FEATURES,
    Attention,
    Implementation,
    by_token,
    packings,
    padded,
    stored_mask,
)
from attnbench._problem import HEAD_DIM_MULTIPLE, MAX_HEAD_DIM, Problem

_BACKENDS = {
    "torch-sdpa": None,
    "torch-flash": SDPBackend.FLASH_ATTENTION,
    "torch-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "torch-cudnn": SDPBackend.CUDNN_ATTENTION,
    "torch-math": SDPBackend.MATH,
}

# How PyTorch and cuDNN say that a back end cannot run a case; there is no exception type for it.
_DECLINED = re.compile(
    "No available kernel|No viable backend|No (valid )?execution plans?|cuDNN Frontend error"
    "|does not have a deterministic implementation|FlashAttention .*(supports|requires)"
)
# The warnings that come with it also cover the back ends that we turned off.
_IRRELEVANT = re.compile("not used because|runtime disabled")

_EMPTY_ROWS = "a plain softmax is undefined for a query that sees no key"
_BIAS_ROW_MULTIPLE = 16

# Above this many query-key pairs, building a block mask eagerly takes gigabytes.
_EAGER_MASK_PAIRS = 2**26


def _capped(scores: torch.Tensor, softcap: float) -> torch.Tensor:
    return torch.tanh(scores / softcap) * softcap


def _softmax(scores: torch.Tensor, sinks: torch.Tensor | None) -> torch.Tensor:
    if sinks is None:
        return torch.softmax(scores, dim=-1)
    column = sinks.to(scores.dtype)[:, None, None].expand(*scores.shape[:3], 1)
    return torch.softmax(torch.cat([scores, column], dim=-1), dim=-1)[..., :-1]


class Naive(Implementation):
    features = (
        BASE_FEATURES
        | Feature.OWN_DROPOUT
        | Feature.SCALE
        | Feature.KV_LENGTHS
        | MODEL_FEATURES
        | Feature.MLA
    )
    materialised = True

    def plan(self, problem: Problem) -> int:
        if problem.has_empty_rows and problem.sinks is None:
            raise Unsupported(_EMPTY_ROWS)
        return 2 * problem.score_count * problem.torch_dtype.itemsize  # the scores and the probabilities

    def bind(self, problem: Problem) -> Attention:
        hidden = ~stored_mask(problem) if problem.masked else None
        if problem.sinks is None and hidden is not None and hidden.all(dim=-1).any():
            raise Unsupported(_EMPTY_ROWS)

        def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            if problem.grouped:
                k, v = (
                    tensor.repeat_interleave(problem.heads // problem.kv_heads, dim=1) for tensor in (k, v)
                )
            scores = q @ k.transpose(-2, -1) * problem.scale
            if problem.softcap:
                scores = _capped(scores, problem.softcap)
            if hidden is not None:
                scores = scores.masked_fill(hidden, -torch.inf)
            return torch.nn.functional.dropout(_softmax(scores, problem.sinks), problem.dropout) @ v

        return padded(problem, attention)


def _takes_lower_right(problem: Problem, backend: SDPBackend | None) -> bool:
    """Only two back ends do. For the others, PyTorch would build a dense mask in every call."""
    if problem.device.type != "cuda":
        return False
    if backend is not None:
        return backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
    shapes = (
        (problem.heads, problem.head_dim),
        (problem.kv_heads, problem.head_dim),
        (problem.kv_heads, problem.value_dim),
    )
    q, k, v = (
        torch.empty(1, heads, 2, channels, dtype=problem.torch_dtype, device=problem.device)
        for heads, channels in shapes
    )
    cuda = torch.backends.cuda
    q.requires_grad_(problem.has_backward)
    params = cuda.SDPAParams(q, k, v, None, problem.dropout, False, problem.grouped)
    return cuda.can_use_flash_attention(params) or cuda.can_use_efficient_attention(params)


def _bias(visible: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Additive and with aligned rows, as the back ends take a mask. SDPA converts any other in every call."""
    *outer, keys = visible.shape
    padded_rows = torch.full(
        (*outer, keys + -keys % _BIAS_ROW_MULTIPLE), -torch.inf, dtype=dtype, device=visible.device
    )
    return padded_rows[..., :keys].masked_fill_(visible, 0)


def _sdpa_mask(problem: Problem, backend: SDPBackend | None) -> dict[str, Any]:
    """The cheapest way to tell SDPA the mask, since a dense one rules out the faster back ends."""
    if not problem.masked:
        return {}
    only_causal = problem.causal and not problem.window and not problem.has_masks
    if only_causal and problem.diagonal == 0:  # this hides the padding too
        return {"is_causal": True}
    if (
        only_causal
        and problem.diagonal > 0
        and problem.lengths is None
        and _takes_lower_right(problem, backend)
    ):
        from torch.nn.attention.bias import causal_lower_right

        return {"attn_mask": causal_lower_right(problem.seq, problem.seq_kv)}
    return {"attn_mask": _bias(stored_mask(problem), problem.torch_dtype)}


def _packed_flash(problem: Problem) -> Attention:
    """The operator behind SDPA's flash back end, which takes packed sequences as they are."""
    if (
        problem.torch_dtype == torch.float32
        or problem.head_dim % HEAD_DIM_MULTIPLE
        or problem.head_dim > MAX_HEAD_DIM
        or problem.v_head_dim
    ):
        raise Unsupported("packed sequences need f16 or bf16, and one head size of 8, 16, ... 256")
    if torch.cuda.get_device_capability(problem.device) < (8, 0):
        raise Unsupported("it needs compute capability 8.0")
    queries, keys = packings(problem)
    packed = queries.starts, keys.starts, queries.longest, keys.longest
    options: dict[str, Any] = {"scale": problem.scale}
    if problem.window:
        options["window_size_left"], options["window_size_right"] = problem.band

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        o: torch.Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, *packed, problem.dropout, problem.causal, False, **options
        )[0]
        return o

    return by_token(attention)


class Sdpa(Implementation):
    features = (
        BASE_FEATURES
        | Feature.OWN_DROPOUT
        | Feature.SCALE
        | Feature.KV_LENGTHS
        | Feature.V_HEAD_DIM
        | Feature.CHUNK
        | Feature.MLA
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._backend = _BACKENDS[name]
        self.materialised = self._backend == SDPBackend.MATH
        if self._backend in (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
            self.features &= ~Feature.CPU

    def plan(self, problem: Problem) -> int:
        # The math back end holds the scores and the probabilities in fp32.
        return 2 * problem.score_count * torch.float32.itemsize if self.materialised else 0

    def refusal(self, error: BaseException) -> str | None:
        return str(error) if _DECLINED.search(str(error)) else super().refusal(error)

    def bind(self, problem: Problem) -> Attention:
        flash_on_gpu = self._backend == SDPBackend.FLASH_ATTENTION and problem.device.type == "cuda"
        if flash_on_gpu and problem.lengths is not None and not problem.has_masks and not problem.top_left:
            return _packed_flash(problem)
        options = {
            "scale": problem.scale,
            "enable_gqa": problem.grouped,
            **_sdpa_mask(problem, self._backend),
        }
        options["dropout_p"] = problem.dropout

        def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            forced = contextlib.nullcontext() if self._backend is None else sdpa_kernel(self._backend)
            with forced, warnings.catch_warnings(record=True) as reasons:
                warnings.simplefilter("always")
                try:
                    return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)
                except RuntimeError as error:
                    if _DECLINED.search(str(error)):
                        raise Unsupported(_why_declined(error, reasons)) from error
                    raise

        return padded(problem, attention)


def _why_declined(error: RuntimeError, reasons: list[warnings.WarningMessage]) -> str:
    texts = [str(reason.message).partition(" (Triggered internally")[0] for reason in reasons]
    return " ".join(dict.fromkeys(text for text in texts if not _IRRELEVANT.search(text))) or str(error)


@functools.cache
def _compiled(function: Callable[..., Any], mode: str | None = None) -> Callable[..., Any]:
    from torch._dynamo import config

    # Each case compiles anew, and past these limits PyTorch would fall back to eager code.
    config.cache_size_limit = config.accumulated_cache_size_limit = 1_000_000
    return torch.compile(function, dynamic=False, fullgraph=True, mode=mode)


def _flex_with_sinks(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sinks: torch.Tensor, **options: Any
) -> torch.Tensor:
    """A sink takes its share of each row afterwards, which the log-sum-exp gives."""
    from torch.nn.attention.flex_attention import AuxRequest, flex_attention

    results: Any = flex_attention(q, k, v, return_aux=AuxRequest(lse=True), **options)
    o, lse = results[0], results[1].lse
    return torch.mul(o, torch.sigmoid(lse - sinks[:, None]).unsqueeze(-1)).to(q.dtype)


class Flex(Implementation):
    features = BASE_FEATURES | Feature.SCALE | Feature.KV_LENGTHS | MODEL_FEATURES

    def plan(self, problem: Problem) -> int:
        if problem.has_backward and problem.device.type == "cpu":
            raise Unsupported("FlexAttention has no backward pass on the CPU")
        if problem.sinks is not None and (problem.device.type == "cpu" or torch.__version__ < "2.9"):
            raise Unsupported("sinks need FlexAttention's log-sum-exp, and so a GPU and PyTorch 2.9")
        return 0

    def refusal(self, error: BaseException) -> str | None:
        wrapped = re.search("NotImplementedError[:(] *(.*)", str(error))  # by the compiler
        return wrapped[1] if wrapped else super().refusal(error)

    def bind(self, problem: Problem) -> Attention:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        def mask(
            batch: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor
        ) -> torch.Tensor:
            return problem.visible(query, key)

        options: dict[str, Any] = {"scale": problem.scale, "enable_gqa": problem.grouped}
        if problem.softcap:
            options["score_mod"] = lambda score, batch, head, query, key: _capped(score, problem.softcap)
        if problem.sinks is not None:
            options["sinks"] = problem.sinks
        if problem.masked and problem.seq < MASK_BLOCK < problem.seq * problem.heads // problem.kv_heads:
            # Its decoding kernel would be chosen, which fails if a group's rows pass one block of the mask.
            options["kernel_options"] = {"FORCE_USE_FLEX_ATTENTION": True}
        if problem.masked:
            large = problem.seq * problem.seq_kv > _EAGER_MASK_PAIRS
            create = _compiled(create_block_mask) if large else create_block_mask
            options["block_mask"] = create(
                mask, None, None, problem.seq, problem.seq_kv, device=problem.device
            )
        function: Callable[..., Any] = flex_attention if problem.sinks is None else _flex_with_sinks
        tuned = _compiled(function, "max-autotune-no-cudagraphs")  # by default it has one tile size
        return functools.partial(tuned, **options)


def load(name: str) -> Implementation:
    if name in _BACKENDS:
        return Sdpa(name)
    if name == "torch-naive":
        return Naive(name)
    if name == "torch-flex":
        return Flex(name)
    raise Unavailable(f"there is no Python implementation named {name}")
