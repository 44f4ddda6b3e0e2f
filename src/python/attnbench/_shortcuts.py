"""Remembers eager calls that went straight to a kernel, so that calls like them skip the checks."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnbench._library import Layout, Options, layout_of
from attnbench._operators import is_plain
from attnbench._problem import HEAD_DIM_MULTIPLE, MAX_HEAD_DIM

_MOST_SHORTCUTS = 1024
_IMMUTABLE = frozenset({bool, int, float, str, type(None)})

Signature = tuple[Any, ...]
Shortcut = tuple[Options, Layout]

_shortcuts: dict[Signature, Shortcut] = {}


def look_up(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, settings: tuple[Any, ...]
) -> tuple[Signature | None, Shortcut | None]:
    """All that the checks depend on, unless the call must take the long way; and its shortcut, if any."""
    if not is_plain(q, k, v, sinks) or forward_ad._current_level >= 0 or torch._C._is_tracing():
        return None, None
    try:
        signature = (
            settings, torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
            q.shape, q.stride(), q.dtype, q.device, k.shape, k.stride(), k.dtype, k.device,
            v.shape, v.stride(), v.dtype, v.device,
        )  # fmt: skip
        return signature, _shortcuts.get(signature)
    except (AttributeError, TypeError, RuntimeError):  # the checks say what is wrong
        return None, None


def remember(signature: Signature, q: Tensor, k: Tensor, v: Tensor, o: Tensor, options: Options) -> None:
    """Unless something had to be drawn, cast, padded or copied. float32 follows a switch that may change."""
    straight = (
        _IMMUTABLE.issuperset(map(type, signature[0]))
        and not options.dropout
        and q.size(3) <= MAX_HEAD_DIM  # MLA's checks depend on addresses
        and q.dtype == k.dtype == v.dtype == o.dtype != torch.float32
        and all(tensor.numel() and tensor.size(3) % HEAD_DIM_MULTIPLE == 0 for tensor in (q, v))
    )
    if straight and (layout := layout_of((q, k, v, o), options)):
        if len(_shortcuts) == _MOST_SHORTCUTS:
            _shortcuts.clear()
        _shortcuts[signature] = options, layout
