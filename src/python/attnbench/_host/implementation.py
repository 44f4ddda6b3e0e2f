"""What a hosted implementation is, and the ways in which it can take a packed batch."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

from attnbench import Unsupported
from attnbench._abi import Feature
from attnbench._problem import Problem

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

# What plug-in ABI 1 began with, but for dropout. Nothing is ever added to these two: an implementation names
# each later feature itself, and is not called for a case that needs one which it does not name.
FLASH_FEATURES = (
    Feature.CUDA | Feature.F16 | Feature.BF16 | Feature.CAUSAL | Feature.WINDOW | Feature.UNEQUAL_LENGTHS
    | Feature.GROUPED_HEADS | Feature.STRIDES | Feature.DETERMINISTIC | Feature.LENGTHS
)  # fmt: skip
BASE_FEATURES = (
    FLASH_FEATURES | Feature.CPU | Feature.F32 | Feature.TF32 | Feature.TOP_LEFT | Feature.BLOCK_MASK
    | Feature.MASK
)  # fmt: skip
MODEL_FEATURES = Feature.V_HEAD_DIM | Feature.SOFTCAP | Feature.SINKS | Feature.CHUNK
FP8_FEATURES = Feature.E4M3 | Feature.KV_E4M3

# Triton's words for a tile that the GPU cannot hold. Inductor passes them on in an exception of its own.
_OUT_OF_RESOURCES = re.compile("out of resource: .*")


class Implementation(ABC):
    """Any method, and the function that `bind` returns, may raise attnbench.Unsupported."""

    features: Feature
    materialised = False
    knob_names: tuple[str, ...] = ()  # "*" is any
    variant = ""  # for the result row
    version = f"PyTorch {torch.__version__}"

    def __init__(self, name: str) -> None:
        self.name = name

    def with_knobs(self, knobs: dict[str, str]) -> "Implementation":
        """The same under one combination of the knobs that it names, whose values are as they were typed."""
        return self

    def plan(self, problem: Problem) -> int:
        """A lower bound on the bytes it will allocate, which spares a try that cannot fit."""
        return 0

    def fastest(
        self, problem: Problem, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
    ) -> "Implementation":
        """The same with its choice among several kernels made, which it may do by timing them."""
        return self

    @abstractmethod
    def bind(self, problem: Problem) -> Attention:
        """Does the untimed set-up, such as building a mask."""

    def starting(self) -> AbstractContextManager[None]:
        """Encloses the first launch of each case."""
        return nullcontext()

    def refusal(self, error: BaseException) -> str | None:
        """The reason, if `error`, from either pass, only says that it cannot run the case."""
        if isinstance(error, Unsupported):
            return str(error) or "declined"
        match = _OUT_OF_RESOURCES.search(str(error))
        return match[0] if match else None


class Packing(NamedTuple):
    """A packed batch's queries or keys, without the empty sequences, which a user would leave out."""

    starts: torch.Tensor  # FlashAttention's cu_seqlens
    longest: int

    def slots(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Both [sequences, longest]: each slot's token, and whether it is real. Padding repeats a token."""
        starts = self.starts.long()[:, None]
        tokens = starts[:-1] + torch.arange(self.longest, device=starts.device)
        real = tokens < starts[1:]
        return torch.where(real, tokens, starts[:-1]), real


def offsets(lengths: Iterable[int], device: torch.device) -> torch.Tensor:
    return torch.tensor([*itertools.accumulate(lengths, initial=0)], dtype=torch.int32, device=device)


def packings(problem: Problem) -> tuple[Packing, Packing]:
    """Of the queries and the keys. A page table and scales have rows for empty sequences, which then stay."""
    all_stay = problem.pages is not None or problem.k_scale is not None

    def packing(lengths: tuple[int, ...]) -> Packing:
        return Packing(offsets(lengths if all_stay else filter(None, lengths), problem.device), max(lengths))

    queries = packing(problem.lengths or ())
    return queries, packing(problem.kv_lengths) if problem.kv_lengths else queries


def by_token(attention: Attention) -> Attention:
    """Adapts a function on [tokens, heads, head_dim]."""

    def adapted(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        o = attention(*(tensor.squeeze(0).transpose(0, 1) for tensor in (q, k, v)))
        return o.transpose(0, 1).unsqueeze(0)

    return adapted


def stored_mask(problem: Problem) -> torch.Tensor:
    """True where visible, in a shape that broadcasts to the scores of what `padded` passes on."""
    if problem.lengths is None:
        return problem.dense_mask()
    (queries, real_queries), (keys, real_keys) = (packing.slots() for packing in packings(problem))
    if not problem.banded and not problem.has_masks:
        return real_keys[:, None, None, :]
    visible = problem.visible(queries[:, :, None], keys[:, None, :]) & real_keys[:, None, :]
    return (visible | ~real_queries[:, :, None])[:, None]  # a padding query that saw nothing would make NaNs


def padded(problem: Problem, attention: Attention) -> Attention:
    """Gives `attention` a padded batch if the problem is packed. The copies are part of the call."""
    if problem.lengths is None:
        return attention
    (queries, real_queries), (keys, _) = (packing.slots() for packing in packings(problem))
    results = real_queries.flatten().nonzero().squeeze(1)

    def pad(tensor: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return tensor.index_select(0, tokens.flatten()).view(*tokens.shape, *tensor.shape[1:]).transpose(1, 2)

    def on_tokens(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        o = attention(pad(q, queries), pad(k, keys), pad(v, keys))
        return o.transpose(1, 2).flatten(0, 1).index_select(0, results)

    return by_token(on_tokens)
