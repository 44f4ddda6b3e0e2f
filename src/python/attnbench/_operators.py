"""The two passes as torch.library operators, and a way past the dispatcher for plain eager calls.

Both take q, k and v, then the fields of Extras and those of Options. They check only what tracing cannot.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from attnbench._library import NO_EXTRAS, Extras, Layout, Options, launch
from attnbench._problem import FP8, FP8_OUTPUT, MAX_HEAD_DIM

_INPUTS = "Tensor q, Tensor k, Tensor v"
_REST = (
    "".join(f"Tensor? {name}, " for name in Extras._fields)
    + "bool causal, bool top_left, SymInt window, SymInt chunk, float softcap, float scale, float dropout, "
    "str variant"
)
_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})

Gradients = tuple[Tensor, Tensor, Tensor, Tensor]  # the sinks' is empty if there are none


def _split(rest: tuple[Any, ...]) -> tuple[Extras, Options]:
    return Extras(*rest[: len(NO_EXTRAS)]), Options(*rest[len(NO_EXTRAS) :])


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether nothing compiles, traces, transforms or watches the call, all of which need an operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.overrides.has_torch_function(tensors)
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
    )


def _result_like(tensor: Tensor) -> Tensor:
    """Dense, with the same order of axes if that has the channels last."""
    result = torch.empty_like(tensor)
    return result if result.stride()[3] == 1 else tensor.new_empty(tensor.shape)


def _output_for(q: Tensor, v: Tensor) -> Tensor:
    shape, channels = q.shape, v.shape[3]
    if shape[3] == channels and q.dtype is not FP8:
        return _result_like(q)
    order = (0, 2, 1, 3) if q.stride(1) < q.stride(2) else (0, 1, 2, 3)
    dtype = FP8_OUTPUT if q.dtype is FP8 else q.dtype
    return torch.empty_permuted((*shape[:3], channels), order, dtype=dtype, device=q.device)


def _check_mla(k: Tensor, v: Tensor) -> None:
    """At MLA's size the kernel reads only K."""
    if k.size(3) <= MAX_HEAD_DIM:
        return
    axes = zip(k.shape, k.stride(), v.stride(), strict=True)
    if k.data_ptr() != v.data_ptr() or any(size > 1 and one != other for size, one, other in axes):
        raise ValueError(f"at head_dim {k.size(3)}, v must be the view k[..., :{v.size(3)}] and not a copy")


def _lse_for(q: Tensor) -> Tensor:
    batch, heads, seq, _ = q.shape
    return q.new_empty(batch, heads, seq, dtype=torch.float32)


def _gradients_for(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> Gradients:
    d_sinks = q.new_empty(0 if sinks is None else sinks.shape, dtype=torch.float32)
    return _result_like(q), _result_like(k), _result_like(v), d_sinks


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lse: Tensor | None,
    extras: Extras,
    options: Options,
    layout: Layout | None = None,
) -> Tensor:
    o = _output_for(q, v)
    launch((q, k, v, o), lse, extras, options, layout)
    return o


def _backward(tensors: tuple[Any, ...], extras: Extras, options: Options) -> Gradients:
    q, k, v, o, lse, d_o, d_lse = tensors
    d_q, d_k, d_v, d_sinks = gradients = _gradients_for(q, k, v, extras.sinks)
    d_lse = None if d_lse is None else d_lse.contiguous()
    launch((q, k, v, o, d_o, d_q, d_k, d_v), lse.contiguous(), extras, options, None, d_lse, d_sinks)
    return gradients


@torch.library.custom_op(
    "attnbench::forward",
    mutates_args=(),
    schema=f"({_INPUTS}, {_REST}) -> (Tensor, Tensor)",
)
def forward_operator(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _check_mla(k, v)
    lse = _lse_for(q)
    return _forward(q, k, v, lse, *_split(rest)), lse


@torch.library.custom_op(
    "attnbench::backward",
    mutates_args=(),
    schema=f"({_INPUTS}, Tensor o, Tensor lse, Tensor d_o, Tensor? d_lse, {_REST}) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
)
def backward_operator(*arguments: Any) -> Gradients:
    return _backward(arguments[:7], *_split(arguments[7:]))


@forward_operator.register_fake
def _fake_forward(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _output_for(q, v), _lse_for(q)


@backward_operator.register_fake
def _fake_backward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Gradients:
    return _gradients_for(q, k, v, _split(rest[4:])[0].sinks)


def _save(ctx: Any, tensors: tuple[Tensor, ...], extras: Extras, options: Options) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *(() if extras is NO_EXTRAS else extras))
    ctx.options = options


def _differentiate(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None = None) -> tuple[Tensor | None, ...]:
    """By q, k, v and the sinks."""
    q, k, v, o, lse, *saved_extras = ctx.saved_tensors
    extras = Extras(*saved_extras) if saved_extras else NO_EXTRAS
    tensors = q, k, v, o, lse, torch.zeros_like(o) if d_o is None else d_o, d_lse
    # While autograd records, the operator's node stands in the way of a second derivative.
    if not torch.is_grad_enabled() and is_plain(*tensors):
        d_q, d_k, d_v, d_sinks = _backward(tensors, extras, ctx.options)
    else:
        d_q, d_k, d_v, d_sinks = backward_operator(*tensors, *extras, *ctx.options)
    return d_q, d_k, d_v, None if extras.sinks is None else d_sinks


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("attnbench's attention has no second derivative")


forward_operator.register_autograd(
    lambda ctx, *gradients: (
        *_differentiate(ctx, *gradients),
        *[None] * len(NO_EXTRAS[1:] + Options._fields),
    ),
    setup_context=lambda ctx, inputs, output: _save(ctx, (*inputs[:3], *output), *_split(inputs[3:])),
)
backward_operator.register_autograd(_refuse_second_derivative)


class _EagerAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, _sinks: Tensor | None, rest: tuple[Any, ...]
    ) -> Tensor | tuple[Tensor, Tensor]:
        extras, options, needs_lse, layout = rest
        lse = _lse_for(q)
        o = _forward(q, k, v, lse, extras, options, layout)
        _save(ctx, (q, k, v, o, lse), extras, options)
        return (o, lse) if needs_lse else o

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return *_differentiate(ctx, *gradients), None


# Function.apply only adds what transforms need, which costs microseconds.
_apply_eagerly: Any = super(torch.autograd.Function, _EagerAttention).apply


def attend_eagerly(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, options: Options, needs_lse: bool, layout: Layout | None
) -> tuple[Tensor, Tensor | None]:
    """`attend`, for a call that is_plain."""
    sinks = extras.sinks
    if torch.is_grad_enabled() and (
        q.requires_grad or k.requires_grad or v.requires_grad or (sinks is not None and sinks.requires_grad)
    ):
        found = _apply_eagerly(q, k, v, sinks, (extras, options, needs_lse, layout))
        return found if needs_lse else (found, None)
    lse = _lse_for(q) if needs_lse else None
    return _forward(q, k, v, lse, extras, options, layout), lse


def attend(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, options: Options, needs_lse: bool
) -> tuple[Tensor, Tensor | None]:
    """O, and the log-sum-exp at least if it is needed, by the cheapest way that is right."""
    if is_plain(q, k, v, extras.sinks):
        _check_mla(k, v)
        return attend_eagerly(q, k, v, extras, options, needs_lse, None)
    results: tuple[Tensor, Tensor] = forward_operator(q, k, v, *extras, *options)
    return results
