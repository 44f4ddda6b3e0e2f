"""attention and attention_varlen under autograd, the compiler and PyTorch's other transforms."""

import functools
import itertools

import pytest

torch = pytest.importorskip("torch")

import oracle
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import attnbench
from attnbench import _library, _operators

LIMIT = 4e-3  # of gradients in float16


@pytest.fixture
def draw(kernel_device):
    def inputs(seq=130, seq_kv=200, head_dim=64, v_head_dim=None):
        """As projections leave them, with the heads inside the tokens."""
        shapes = (2, seq, 4, head_dim), (2, seq_kv, 2, head_dim), (2, seq_kv, 2, v_head_dim or head_dim)
        drawn = (torch.randn(shape, dtype=torch.float16, device=kernel_device) for shape in shapes)
        return [tensor.transpose(1, 2).requires_grad_() for tensor in drawn]

    return inputs


def assert_same(function, exact, inputs):
    """In each finite result, and in the gradients that all of them give together."""
    results, wanted = (
        (found,) if torch.is_tensor(found) else found for found in (function(*inputs), exact(*inputs))
    )
    for result, expected in zip(results, wanted, strict=True):
        assert torch.equal(result.isfinite(), expected.isfinite())
        assert oracle.relative_error(result.nan_to_num(neginf=0), expected.nan_to_num(neginf=0)) < LIMIT
    weights = [torch.randn_like(result) for result in results]
    gradients = torch.autograd.grad(results, inputs, weights), torch.autograd.grad(wanted, inputs, weights)
    for gradient, expected in zip(*gradients, strict=True):
        assert oracle.relative_error(gradient, expected.double()) < LIMIT


def test_masks_and_the_log_sum_exp(draw, kernel_device):
    mask = (torch.rand(200, 130, device=kernel_device) < 0.5).T
    block_mask = torch.tensor([[True, False], [False, False]], device=kernel_device)
    for options in {"mask": mask, "causal": True}, {"block_mask": block_mask}, {"window": 2**70}:
        exact = functools.partial(oracle.attention_and_lse, **{**options, "window": None})
        assert_same(functools.partial(attnbench.attention, **options, return_lse=True), exact, draw())


def test_the_log_sum_exp_alone_has_its_gradient_under_dropout(draw):
    q, k, v = draw(head_dim=20)
    assert_same(
        lambda q, k: attnbench.attention(q, k, v, dropout=0.5, return_lse=True)[1],
        lambda q, k: oracle.attention_and_lse(q, k, v)[1],
        (q, k),
    )


@pytest.mark.parametrize(("head_dim", "v_head_dim"), [(192, 128), (20, 44)])
def test_the_options_of_models_together(draw, kernel_device, head_dim, v_head_dim):
    def bound(function, **more):
        return lambda q, k, v, sinks: function(
            q, k, v, sinks=sinks, softcap=2.0, chunk=70, causal=True, **more
        )

    sinks = (torch.randn(4, device=kernel_device) + 3).requires_grad_()
    inputs = [*draw(seq=210, head_dim=head_dim, v_head_dim=v_head_dim), sinks]
    assert_same(bound(attnbench.attention, return_lse=True), bound(oracle.attention_and_lse), inputs)


@pytest.mark.parametrize("impl", ["fused", "fused:sm80"])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((1, 1500, 128), {"causal": True}),
        ((300, 300, 64), {"window": 40, "causal_align": "top-left"}),
        ((200, 400, 256), {"causal": True, "chunk": 90}),
        ((70, 1400, 128), {}),  # long enough for the backward kernel that sums dQ
    ],
    ids=str,
)
def test_keys_outside_their_bounds_are_never_read(draw, kernel_device, impl, sizes, options):
    seq_kv = sizes[1]
    blocks = torch.ones(-(-sizes[0] // 128), -(-seq_kv // 128), dtype=torch.bool, device=kernel_device)
    for starts, ends, more in (
        ([0, 37], [seq_kv - 3, seq_kv], {}),
        ([133, 9], [170, 9], {"block_mask": blocks}),
    ):
        q, k, v = draw(*sizes)
        for tensor, (entry, start, end) in itertools.product(
            (k, v), zip(range(2), starts, ends, strict=True)
        ):
            tensor.data[entry, :, :start] = tensor.data[entry, :, end:] = torch.nan
        kv_starts, kv_lengths = torch.tensor([starts, ends], dtype=torch.int32, device=kernel_device)
        every = {**options, **more, "kv_starts": kv_starts, "kv_lengths": kv_lengths}
        assert_same(
            functools.partial(attnbench.attention, **every, return_lse=True, impl=impl),
            functools.partial(oracle.attention_and_lse, **every),
            (q, k, v),
        )


@pytest.mark.parametrize("logit", [-1e9, -torch.inf])
def test_a_sink_that_is_switched_off_changes_nothing(draw, kernel_device, logit):
    options = {"causal": True, "sinks": torch.full((4,), logit, device=kernel_device)}
    assert_same(
        functools.partial(attnbench.attention, **options),
        functools.partial(oracle.attention, causal=True),
        draw(seq=140, seq_kv=130),
    )


def test_a_repeated_call_follows_what_has_changed(draw):
    q, k, v = (tensor.detach().contiguous() for tensor in draw())
    moved = torch.cat([k.new_zeros(1), k.flatten()])[1:].view_as(k)  # the same strides, but misaligned
    scale = torch.tensor(0.0)
    for key, options in [(k, {}), (moved, {}), (k, {"causal": True}), (k, {"scale": scale})] * 2:
        scale += 0.1
        expected = oracle.attention(q, k, v, **options)
        assert oracle.relative_error(attnbench.attention(q, key, v, **options), expected) < LIMIT
    assert_same(attnbench.attention, oracle.attention, [tensor.requires_grad_() for tensor in (q, k, v)])


def test_calls_in_a_row_each_read_their_own_keys(draw, kernel_device):
    """They share a workspace, where the tensor maps for bounds lie."""
    lengths = torch.tensor([[200, 9], [50, 131]], dtype=torch.int32, device=kernel_device)
    calls = [([tensor.detach() for tensor in draw(seq=1)], own) for own in lengths]
    results = [attnbench.attention(*inputs, kv_lengths=own) for inputs, own in calls * 10]
    for o, (inputs, own) in zip(results, calls * 10, strict=True):
        assert oracle.relative_error(o, oracle.attention(*inputs, kv_lengths=own)) < LIMIT


def packed(device, **band):
    """With a sequence that has no queries, one that has no keys, and tokens after the last."""
    starts = [0, 3, 3, 103, 104, 250], [0, 90, 140, 200, 200, 390]
    cu_seqlens_q, cu_seqlens_k = (torch.tensor(own, dtype=torch.int32, device=device) for own in starts)

    def exact(q, k, v):
        mask = oracle.visible_packed(len(q), len(k), *starts, **band)
        o, lse = oracle.attention_and_lse(*(x.transpose(0, 1)[None] for x in (q, k, v)), mask=mask)
        return o[0].transpose(0, 1), lse[0]

    def function(q, k, v):
        return attnbench.attention_varlen(
            q, k, v, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, max_seqlen_q=146, max_seqlen_k=190,
            return_lse=True, **band,
        )  # fmt: skip

    return function, exact


def by_token(inputs):
    return [tensor.transpose(1, 2).flatten(0, 1) for tensor in inputs]


@pytest.mark.parametrize(
    "band", [{}, {"causal": True}, {"window": 30, "causal_align": "top-left"}, {"chunk": 25}], ids=str
)
def test_packed_sequences_have_lengths_of_their_own(draw, kernel_device, band):
    function, exact = packed(kernel_device, **band)
    q, k, v = by_token(draw())
    assert_same(function, exact, (q, k, v))
    for gradient in torch.autograd.grad(function(q, k, v)[0].sum(), (k, v)):
        assert not gradient[90:140].any()
        assert not gradient[390:].any()


def test_dropout_follows_the_seed_and_checkpointing_repeats_it(draw):
    inputs = draw()
    dropping = functools.partial(attnbench.attention, dropout=0.3)

    def seeded(function):
        torch.manual_seed(7)
        o = function(*inputs)
        return o, torch.autograd.grad(o.square().sum(), inputs[2])[0]

    o, d_v = seeded(dropping)
    assert oracle.relative_error(dropping(*inputs), o.double()) > 0.3
    again, d_v_again = seeded(functools.partial(checkpoint, dropping, use_reentrant=False))
    assert torch.equal(o, again)
    assert oracle.relative_error(d_v_again, d_v.double()) < LIMIT
    # O is linear in V, so this holds only if both passes drop the same weights.
    assert (d_v.double() * inputs[2]).sum().item() == pytest.approx(
        2 * o.double().square().sum().item(), rel=0.01
    )


def test_both_operators_pass_opcheck(draw, kernel_device):
    q, k, v = draw(seq=9, seq_kv=12, v_head_dim=32)
    mask = torch.rand(9, 12, device=kernel_device) < 0.9
    sinks = torch.randn(4, device=kernel_device, requires_grad=True)
    lengths = torch.tensor([12, 10], dtype=torch.int32, device=kernel_device)
    extras = _library.Extras(sinks, mask, kv_lengths=lengths, seed=torch.tensor(1, device=kernel_device))
    rest = *extras, *_library.Options(True, False, 0, 5, 20.0, 0.1, 0.1, "")
    torch.library.opcheck(_operators.forward_operator, (q, k, v, *rest))
    saved = [tensor.detach() for tensor in (q, k, v, *_operators.forward_operator(q, k, v, *rest))]
    torch.library.opcheck(
        _operators.backward_operator, (*saved, *map(torch.randn_like, saved[3:]), sinks.detach(), *rest[1:])
    )


def test_one_graph_serves_every_length(draw):
    compiled = torch.compile(
        lambda q, k, v: attnbench.attention(q, k, v, causal=True), fullgraph=True, dynamic=True
    )
    exact = functools.partial(oracle.attention, causal=True)
    assert_same(compiled, exact, draw())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled, exact, draw(seq=77, seq_kv=300))


def test_packed_sequences_and_dropout_compile(draw, kernel_device):
    function, exact = packed(kernel_device, causal=True)
    inputs = [tensor.detach().requires_grad_() for tensor in by_token(draw())]
    assert_same(torch.compile(function, fullgraph=True, backend="aot_eager"), exact, inputs)

    def twice(q, k, v):
        return attnbench.attention(q, k, v, dropout=0.3), attnbench.attention(q, k, v, dropout=0.3)

    first, second = torch.compile(twice, fullgraph=True, backend="aot_eager")(*draw())
    assert oracle.relative_error(first, second.double()) > 0.3


def test_traces_and_exports_hold_on_other_inputs(draw):
    class Model(torch.nn.Module):
        def forward(self, q, k, v):
            return attnbench.attention(q, k, v, window=50)

    seq, seq_kv = {2: torch.export.Dim("seq", min=2)}, {2: torch.export.Dim("seq_kv", min=2)}
    exported = torch.export.export(Model(), tuple(draw()), dynamic_shapes=(seq, seq_kv, seq_kv)).module()
    exact = functools.partial(oracle.attention, window=50)
    assert_same(exported, exact, draw(seq=20, seq_kv=21))
    assert_same(make_fx(Model())(*draw()), exact, draw())


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_is_right(draw):
    stacks = [torch.stack(pair).detach() for pair in zip(draw(), draw(), strict=True)]
    expected = oracle.attention(*(stack.flatten(0, 1) for stack in stacks))
    assert oracle.relative_error(torch.vmap(attnbench.attention)(*stacks).flatten(0, 1), expected) < LIMIT


def on_itself(x):
    return attnbench.attention(x, x, x)


def gradient_penalty(q):
    (gradient,) = torch.autograd.grad(on_itself(q).sum(), q, create_graph=True)
    torch.autograd.grad(gradient.square().sum() + q.sum(), q)


def forward_mode(q):
    with forward_ad.dual_level():
        attnbench.attention(q.detach(), q.detach(), forward_ad.make_dual(q.detach(), torch.ones_like(q)))


def func_jvp(q):
    return torch.func.jvp(on_itself, (q.detach(),), (q.detach(),))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (gradient_penalty, "no second derivative"),
        (lambda q: torch.autograd.functional.vhp(lambda x: on_itself(x).sum(), q, q), "no second derivative"),
        (lambda q: torch.autograd.functional.jvp(on_itself, q, q), "no second derivative"),
        (forward_mode, "no forward-mode derivative"),
        (func_jvp, "no forward-mode derivative"),
        (lambda q: torch.compile(func_jvp, backend="aot_eager")(q), "no forward-mode derivative"),
        (lambda q: torch.jit.trace(on_itself, q), "cannot be traced"),
    ],
)
def test_what_would_be_silently_wrong_raises(draw, use, message):
    with pytest.raises(NotImplementedError, match=message):
        use(draw(seq=4)[0])


@pytest.mark.gpu
def test_cuda_graphs_replay_on_new_values():
    compiled = torch.compile(attnbench.attention, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        inputs = [
            torch.randn(2, 4, 300, 64, dtype=torch.float16, device="cuda", requires_grad=True) for _ in "qkv"
        ]
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(compiled, oracle.attention, inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("impl", ["fused", "fused:sm80"])
def test_each_replay_drops_other_weights_and_takes_new_lengths(impl):
    q, k, v = torch.randn(3, 2, 4, 300, 64, dtype=torch.float16, device="cuda")
    lengths = torch.tensor([300, 300], dtype=torch.int32, device="cuda")

    def step():
        value = v.detach().requires_grad_()
        o = attnbench.attention(q, k, value, dropout=0.3, kv_lengths=lengths, impl=impl)
        return o.detach(), torch.autograd.grad(o, value, o.detach())[0]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        o, d_v = step()
    graph.replay()
    first = o.double()
    lengths[1] = 100
    graph.replay()
    assert oracle.relative_error(o[0], first[0]) > 0.3
    assert d_v[1, :, :100].any()
    assert not d_v[1, :, 100:].any()
    assert (d_v.double() * v).sum().item() == pytest.approx(o.double().square().sum().item(), rel=0.01)
