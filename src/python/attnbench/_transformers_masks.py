"""Turns the mask that a Transformers model asks for into a band, with bounds or packed sequences, or raises.

If all of a row's queries belong to one sequence, bounds on its keys hide the padding, the earlier sequences
and a static cache's unused slots. Otherwise the row is cut at all of those, and each piece is a packed
sequence whose queries end at its last key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import masking_utils

from attnbench import Unsupported

_PAIRS_AT_ONCE = 2**28


@dataclass(frozen=True)
class Visibility:
    causal: bool
    window: int | None = None
    kv_starts: Tensor | None = None
    kv_lengths: Tensor | None = None
    offsets: tuple[Tensor, Tensor] | None = None  # of the queries and of the keys, with the rows end to end

    # `generate` can hand a finished mask back to the model, which takes any of two axes for padding.
    ndim: ClassVar[int] = 4


@dataclass(frozen=True)
class _Request:
    batch_size: int
    q_length: int
    kv_length: int
    q_offset: int | Tensor
    kv_offset: int
    mask_function: Callable[..., Tensor]
    use_vmap: bool
    device: torch.device | str

    @property
    def first_query(self) -> int | Tensor:
        """Its place among the keys."""
        return self.q_offset - self.kv_offset

    @property
    def ends_at_last_key(self) -> bool:
        if isinstance(self.q_offset, Tensor):
            return False
        return self.q_offset + self.q_length == self.kv_offset + self.kv_length

    def arange(self, length: int) -> Tensor:
        return torch.arange(length, device=self.device)


def require(condition: Tensor, reason: str) -> None:
    if torch.compiler.is_compiling():
        torch._assert_async(condition, reason)
    elif not condition:
        raise Unsupported(reason)


def _sequence_starts(request: _Request) -> Tensor:
    """[batch, keys], true at the first key and wherever a token would not see the one before it."""
    keys = request.arange(request.kv_length)[None] + request.kv_offset
    rows = request.arange(request.batch_size)[:, None]
    before = (keys - 1).clamp(min=request.kv_offset)
    joined = request.mask_function(rows, torch.zeros_like(rows), keys, before)
    return (~joined | (keys == before)).expand(request.batch_size, -1)


def _require_same_pairs(request: _Request, band: Visibility, starts: Tensor) -> None:
    """The model's function can be anything, so it is asked about every pair."""
    sequences = starts.cumsum(1, dtype=torch.int32)
    keys = request.arange(request.kv_length)

    def agrees(first: int, count: int) -> Tensor:
        asked = masking_utils.sdpa_mask(
            request.batch_size, count, request.kv_length, request.q_offset + first, request.kv_offset,
            request.mask_function, allow_is_causal_skip=False, use_vmap=request.use_vmap,
            device=request.device,
        )  # fmt: skip
        queries = request.arange(count) + (request.first_query + first)
        given = sequences[:, queries, None] == sequences[:, None]
        if band.causal:
            given = given & (keys <= queries[:, None])
        if band.window:
            given = given & (keys > queries[:, None] - band.window) & (keys < queries[:, None] + band.window)
        return torch.all(asked[:, 0] == given)

    if torch.compiler.is_compiling():  # which stores no pair
        agreed = agrees(0, request.q_length)
    else:
        step = max(_PAIRS_AT_ONCE // (request.batch_size * request.kv_length), 1)
        firsts = range(0, request.q_length, step)
        agreed = torch.stack([agrees(first, min(step, request.q_length - first)) for first in firsts]).all()
    require(
        agreed, "attnbench supports causal and full masks, windows, chunks and packed rows, but not this mask"
    )


def _padding_edges(request: _Request, attention_mask: Tensor) -> Tensor:
    """[batch, keys + 1], true at a row's first real key and after its last. A static cache has more keys."""
    known = attention_mask[:, request.kv_offset : request.kv_offset + request.kv_length].bool()
    edges = torch.nn.functional.pad(known, (1, 1 + request.kv_length - known.size(1))).diff()
    require(edges.sum(1).max() <= 2, "attnbench supports padding only at the two ends of a row")
    return edges


def _bounded(
    request: _Request, band: Visibility, starts: Tensor | None, padding: Tensor | None
) -> Visibility:
    kv_starts = kv_lengths = None
    if starts is not None:
        keys = request.arange(request.kv_length)
        kv_starts = (keys * (starts & (keys <= request.first_query))).amax(1).int()
    if padding is not None:
        edges = _padding_edges(request, padding).byte()
        first_real = edges.argmax(1).int()
        kv_starts = first_real if kv_starts is None else kv_starts.maximum(first_real)
        if not band.causal:  # which would hide what follows a row's tokens from them
            kv_lengths = (edges * request.arange(request.kv_length + 1)).amax(1).int()
    if band.causal and not request.ends_at_last_key:
        kv_lengths = torch.full((request.batch_size,), request.q_length, device=request.device)
        kv_lengths = (kv_lengths + request.first_query).int()
    if (
        kv_lengths is None
        and kv_starts is not None
        and not torch.compiler.is_compiling()
        and not kv_starts.any()
    ):
        return band
    return Visibility(band.causal, band.window, kv_starts, kv_lengths)


def _packed(request: _Request, band: Visibility, starts: Tensor, padding: Tensor | None) -> Visibility:
    places = request.arange(request.kv_length) - request.first_query  # of each key, among the queries
    starts = starts | (places == request.q_length)
    if padding is not None:
        starts = starts | _padding_edges(request, padding)[:, :-1]
    cuts = torch.cat([starts.flatten(), starts.new_ones(1)]).nonzero().squeeze(1)
    rows = request.arange(request.batch_size)[:, None]
    by_key = (rows * request.q_length + places.clamp(0, request.q_length)).flatten()
    by_key = torch.cat([by_key, by_key.new_full((1,), request.batch_size * request.q_length)])
    return Visibility(band.causal, band.window, offsets=(by_key[cuts].int(), cuts.int()))


def _has_one_sequence_a_row(request: _Request, starts: Tensor) -> bool:
    """Among its queries. Compiled code cannot ask."""
    if request.q_length == 1:
        return True
    later = request.arange(request.kv_length) - request.first_query
    return not torch.compiler.is_compiling() and not (starts & (later > 0) & (later < request.q_length)).any()


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | Visibility | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **others: Any,
) -> Visibility:
    if isinstance(attention_mask, Visibility):
        return attention_mask
    request = _Request(batch_size, q_length, kv_length, q_offset, kv_offset, mask_function, use_vmap, device)
    # Only guesses, unless the function is one of the two plain ones. A chunk's size does no harm as a window.
    causal = "allow_is_bidirectional_skip" not in others
    band = Visibility(causal, local_size if causal or local_size is None else local_size + 1)
    plain = masking_utils.causal_mask_function if causal else masking_utils.bidirectional_mask_function
    if mask_function is plain:
        return _bounded(request, band, None, attention_mask)
    if not (causal or request.ends_at_last_key):
        raise Unsupported("attnbench supports this mask only where the queries end at the last key")
    starts = _sequence_starts(request)
    _require_same_pairs(request, band, starts)
    if (causal or q_length == kv_length) and _has_one_sequence_a_row(request, starts):
        return _bounded(request, band, starts, attention_mask)
    return _packed(request, band, starts, attention_mask)
