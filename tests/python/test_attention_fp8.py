"""FP8 in the three attention functions, against the oracle on the dequantised inputs."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import oracle

import attnbench
from attnbench._problem import FP8

LIMITS = {torch.float16: 2e-3, torch.bfloat16: 1.5e-2, FP8: 2**-4}  # by the queries' dtype
NAN_BITS = 0x7F


@pytest.fixture
def draw(kernel_device):
    if kernel_device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")

    def inputs(dtype, queries, keys, head_dim=64, kv_heads=2):
        """For each of q, k and v the sequences as [tokens, heads, head_dim]; and all their scales."""
        shapes = (sum(queries), 4, head_dim), *[(sum(keys), kv_heads, head_dim)] * 2
        drawn = (torch.randn(shape, device=kernel_device) for shape in shapes)
        stored = [
            x.to(own).split(n)
            for x, own, n in zip(drawn, (dtype, FP8, FP8), (queries, keys, keys), strict=True)
        ]
        names = "qkv" if dtype == FP8 else "kv"
        return stored, {
            f"{x}_scale": torch.rand(len(keys), kv_heads, device=kernel_device) + 0.4 for x in names
        }

    return inputs


def exact(stored, scales, **options):
    shape, device = (len(stored[1]), stored[1][0].size(1)), stored[1][0].device
    factors = (torch.as_tensor(scales.get(f"{name}_scale", 1), device=device).expand(shape) for name in "qkv")
    real = [map(oracle.dequantised, *pair) for pair in zip(stored, factors, strict=True)]
    return oracle.by_sequence(zip(*real, strict=True), **options)[0]


def assert_right(o, stored, scales, **options):
    dtype = stored[0][0].dtype
    assert o.dtype == (torch.bfloat16 if dtype == FP8 else dtype)
    assert oracle.relative_error(o, exact(stored, scales, **options)) < LIMITS[dtype]


def as_batch(sequences):
    return torch.stack([*sequences]).transpose(1, 2)


def on_a_batch(stored, function=attnbench.attention, **keywords):
    return function(*map(as_batch, stored), **keywords).transpose(1, 2).flatten(0, 1)


def offsets(sequences):
    starts = [*itertools.accumulate(map(len, sequences), initial=0)]
    return torch.tensor(starts, dtype=torch.int32, device=sequences[0].device)


@pytest.mark.parametrize("dtype", LIMITS, ids=str)
@pytest.mark.parametrize("head_dim", [40, 128])
def test_each_batch_entry_and_head_has_its_scales(draw, dtype, head_dim):
    stored, scales = draw(dtype, (130, 130), (300, 300), head_dim)
    assert_right(on_a_batch(stored, **scales, causal=True), stored, scales, causal=True)


def test_a_scale_may_be_a_number_one_element_strided_or_left_out(draw, kernel_device):
    stored, scales = draw(FP8, (70, 70), (200, 200))
    for own in (
        {"q_scale": 0.5, "k_scale": torch.tensor(1.5, device=kernel_device), "v_scale": 3},
        {"q_scale": scales["q_scale"].T, "v_scale": scales["v_scale"][:1].expand(2, 2)},
        {},
    ):
        assert_right(on_a_batch(stored, **own), stored, own)


@pytest.mark.parametrize("dtype", [torch.float16, FP8], ids=str)
def test_packed_sequences_have_scales_of_their_own(draw, dtype):
    stored, scales = draw(dtype, (1, 0, 150), (260, 5, 150))
    starts = {"cu_seqlens_q": offsets(stored[0]), "cu_seqlens_k": offsets(stored[1])}
    o = attnbench.attention_varlen(*map(torch.cat, stored), **starts, **scales, causal=True, window=100)
    assert_right(o, stored, scales, causal=True, window=100)


@pytest.mark.parametrize("head_dim", [48, 128, 256])
@pytest.mark.parametrize(("queries", "keys"), [(150, 400), (70, 5000), (3, 5000)])
@pytest.mark.parametrize("option", ["causal", "sinks", "softcap"])
def test_key_bounds_hide_nan_and_the_lse_is_real(draw, kernel_device, head_dim, queries, keys, option):
    stored, scales = draw(FP8, (queries,) * 3, (keys,) * 3, head_dim)
    bounds = [(0, keys - 3), (133, keys // 2), (9, 9)]
    kv_starts, kv_lengths = torch.tensor(bounds, dtype=torch.int32, device=kernel_device).T.contiguous()
    for tensor in stored[1:]:
        for rows, (start, end) in zip(tensor, bounds, strict=True):
            rows.view(torch.uint8)[:start] = rows.view(torch.uint8)[end:] = NAN_BITS
    value = {"causal": True, "sinks": torch.linspace(-2, 9, 4, device=kernel_device), "softcap": 2.0}[option]
    options = {option: value, "kv_starts": kv_starts, "kv_lengths": kv_lengths}
    real = [
        map(oracle.dequantised, rows, scales[f"{x}_scale"]) for x, rows in zip("qkv", stored, strict=True)
    ]
    o, lse = attnbench.attention(*map(as_batch, stored), **scales, **options, return_lse=True)
    exact_o, exact_lse = oracle.attention_and_lse(*map(as_batch, real), **options)
    assert oracle.relative_error(o, exact_o) < LIMITS[FP8]
    torch.testing.assert_close(lse.double(), exact_lse, atol=1e-2, rtol=0)


@pytest.mark.parametrize("exponent", [-60, 40])
def test_a_bfloat16_decode_may_leave_the_range_of_float16(draw, exponent):
    """Every other head is also 2^20 times as small as its neighbour."""
    stored, scales = draw(torch.bfloat16, (1, 1), (300, 300), 256)
    for rows in stored[0]:
        rows *= 2.0**exponent
        rows[:, 1::2] *= 2.0**-20
    scales["k_scale"] *= 2.0**-exponent
    assert_right(on_a_batch(stored, **scales), stored, scales)


def in_pages(stored, page_size):
    (k, table), (v, _) = (oracle.into_pages(rows, page_size) for rows in stored[1:])
    lists = {"page_table": table, "kv_lengths": offsets(stored[1]).diff(), "cu_seqlens_q": offsets(stored[0])}
    return torch.cat(stored[0]), k, v, lists


def test_a_paged_cache(draw):
    stored, scales = draw(torch.bfloat16, (1, 70, 3), (700, 90, 130), 128)
    q, k, v, lists = in_pages(stored, 16)
    o = attnbench.attention_paged(q, k, v, **lists, **scales, causal=True, softcap=3.0)
    assert_right(o, stored, scales, causal=True, softcap=3.0)


def test_under_mla_v_has_the_scale_of_k(draw):
    stored, scales = draw(torch.bfloat16, (1, 2), (300, 65), 576, kv_heads=1)
    q, k, _, lists = in_pages(stored, 64)
    stored[2], scale = [rows[..., :512] for rows in stored[1]], scales["k_scale"]
    for v_scale in None, scale:
        o = attnbench.attention_paged(q, k, k[..., :512], **lists, k_scale=scale, v_scale=v_scale)
        assert_right(o, stored, {"k_scale": scale, "v_scale": scale})
    with pytest.raises(ValueError, match="v_scale must be k_scale"):
        attnbench.attention_paged(q, k, k[..., :512], **lists, **scales)


def test_it_compiles(draw):
    stored, scales = draw(FP8, (70, 70), (200, 200))
    scales["v_scale"] = 0.25
    compiled = torch.compile(attnbench.attention, fullgraph=True, backend="aot_eager")
    assert_right(on_a_batch(stored, compiled, **scales), stored, scales)


def test_no_keys_give_zeros_in_bfloat16():
    q = torch.ones(1, 2, 3, 16).to(FP8)
    assert torch.equal(attnbench.attention(q, q[:, :, :0], q[:, :, :0]), torch.zeros(1, 2, 3, 16).bfloat16())


QUERIES, KEYS = torch.zeros(2, 4, 5, 16).half(), torch.zeros(2, 2, 7, 16).to(FP8)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"q": QUERIES.float()}, TypeError, "under a 16-bit q"),
        ({"v": KEYS.half()}, TypeError, "same dtype"),
        ({"q": QUERIES.clone().requires_grad_()}, attnbench.Unsupported, "no backward pass"),
        (
            {"q_scale": 2.0},
            TypeError,
            "q_scale goes with a tensor in float8_e4m3fn, but q is in torch.float16",
        ),
        ({"k_scale": 0.0}, ValueError, "k_scale must be positive"),
        ({"k_scale": "2"}, TypeError, "k_scale must be a number or a torch.Tensor"),
        ({"v_scale": torch.ones(2, 2).half()}, TypeError, "v_scale must have the dtype torch.float32"),
        ({"v_scale": torch.ones(2, 4)}, ValueError, r"one element or the shape \[2, 2\], not \[2, 4\]"),
    ],
)
def test_bad_arguments_are_named(change, kind, message):
    with pytest.raises(kind, match=message):
        attnbench.attention(**{"q": QUERIES, "k": KEYS, "v": KEYS} | change)
