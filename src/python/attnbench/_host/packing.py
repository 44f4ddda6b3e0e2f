"""Packed sequences, for functions that take a padded batch and for those that take offsets."""

import itertools

import torch

from attnbench._host.implementation import Attention
from attnbench._host.problem import Problem


def _lengths(problem: Problem) -> list[int]:
    """Without the empty sequences, which a user would leave out."""
    return [length for length in problem.lengths or () if length]


def offsets(problem: Problem) -> torch.Tensor:
    """FlashAttention's cu_seqlens."""
    starts = list(itertools.accumulate(_lengths(problem), initial=0))
    return torch.tensor(starts, dtype=torch.int32, device=problem.device)


def by_token(attention: Attention) -> Attention:
    """Adapts a function on [tokens, heads, head_dim]."""

    def adapted(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        o = attention(*(tensor.squeeze(0).transpose(0, 1) for tensor in (q, k, v)))
        return o.transpose(0, 1).unsqueeze(0)

    return adapted


def _slots(problem: Problem) -> tuple[torch.Tensor, torch.Tensor]:
    """Both [sequences, longest]: each slot's token, and whether it is real. Padding repeats a real token."""
    starts = offsets(problem).long()[:, None]
    tokens = starts[:-1] + torch.arange(max(_lengths(problem)), device=problem.device)
    real = tokens < starts[1:]
    return torch.where(real, tokens, starts[:-1]), real


def stored_mask(problem: Problem) -> torch.Tensor:
    """True where visible, in a shape that broadcasts to the scores of what `padded` passes on."""
    if problem.lengths is None:
        return problem.dense_mask()
    tokens, real = _slots(problem)
    if not problem.banded and not problem.has_masks:
        return real[:, None, None, :]
    visible = problem.visible(tokens[:, :, None], tokens[:, None, :]) & real[:, None, :]
    return (visible | ~real[:, :, None])[:, None]  # a padding query that saw nothing would make NaNs


def padded(problem: Problem, attention: Attention) -> Attention:
    """Gives `attention` a padded batch if the problem is packed. The copies are part of the call."""
    if problem.lengths is None:
        return attention
    tokens, real = _slots(problem)
    sources, results = tokens.flatten(), real.flatten().nonzero().squeeze(1)

    def pad(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.index_select(0, sources).view(*tokens.shape, *tensor.shape[1:]).transpose(1, 2)

    def on_tokens(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return attention(pad(q), pad(k), pad(v)).transpose(1, 2).flatten(0, 1).index_select(0, results)

    return by_token(on_tokens)
