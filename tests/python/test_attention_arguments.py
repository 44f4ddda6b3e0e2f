"""What attnbench.attention decides before it needs a GPU."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import attnbench
from attnbench._library import _addressable


def zeros(*shape, dtype=torch.float16):
    return torch.zeros(shape, dtype=dtype)


GOOD = {"q": zeros(2, 4, 5, 16), "k": zeros(2, 2, 7, 16), "v": zeros(2, 2, 7, 16)}


def kv(*shape):
    return {"k": zeros(*shape), "v": zeros(*shape)}


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({}, ValueError, "a CUDA device, not on cpu"),
        ({"q": GOOD["q"].to("meta")}, ValueError, "one device, not on meta, cpu and cpu"),
        ({"dropout": 1}, ValueError, "dropout must be at least 0 and below 1"),
        ({"mask": zeros(5, 7)}, TypeError, "mask must have the dtype torch.bool"),
        ({"mask": zeros(2, 1, 5, 7, dtype=torch.bool)}, ValueError, "every batch entry and head shares it"),
        ({"block_mask": zeros(5, 7, dtype=torch.bool)}, ValueError, r"shape \[1, 1\], not \[5, 7\]"),
        ({"q": [1.0]}, TypeError, "q must be a torch.Tensor, not list"),
        ({"k": GOOD["k"].to_sparse()}, TypeError, "k must be a dense tensor"),
        ({"q": zeros(4, 5, 16)}, ValueError, r"q must have the shape .* not \[4, 5, 16\]"),
        ({"v": zeros(2, 2, 6, 16)}, ValueError, "k and v must have the same shape"),
        (kv(1, 2, 7, 16), ValueError, "same batch, not 2 and 1"),
        (kv(2, 2, 7, 8), ValueError, "same head_dim, not 16 and 8"),
        (kv(2, 3, 7, 16), ValueError, "4 heads must be a multiple of k's 3"),
        ({"q": zeros(1, 1, 1, 264), **kv(1, 1, 1, 264)}, ValueError, "head_dim must be from 1 to 256"),
        ({"q": GOOD["q"].float()}, TypeError, "same dtype"),
        ({name: tensor.double() for name, tensor in GOOD.items()}, TypeError, "not torch.float64"),
        ({"causal_align": "left"}, ValueError, "'bottom-right' or 'top-left', not 'left'"),
        ({"window": -1}, ValueError, "window must not be negative"),
        ({"window": (8, 0)}, TypeError, "window must be a whole number"),
        ({"chunk": -1}, ValueError, "chunk must not be negative"),
        ({"softcap": -50.0}, ValueError, "softcap must be positive"),
        ({"sinks": zeros(2)}, ValueError, r"sinks must have the shape \[4\], not \[2\]"),
        ({"kv_starts": zeros(2, dtype=torch.int64)}, TypeError, "kv_starts must have the dtype torch.int32"),
        ({"kv_lengths": zeros(3, dtype=torch.int32)}, ValueError, r"kv_lengths must have the shape \[2\]"),
        ({"scale": 0.0}, ValueError, "scale must be positive"),
        ({"scale": float("nan")}, ValueError, "scale must be positive"),
        ({"impl": "cudnn"}, ValueError, "impl must be 'fused' or 'fused:NAME'"),
    ],
)
def test_bad_arguments_are_named(change, kind, message):
    with pytest.raises(kind, match=message):
        attnbench.attention(**{**GOOD, **change})


@pytest.mark.parametrize(
    ("tensor", "in_place"),
    [
        (zeros(2, 4, 5, 16), True),
        (zeros(2, 5, 3, 4, 16)[:, :, 1].transpose(1, 2), True),
        (zeros(2, 4, 10, 24)[:, :, ::2, 8:], True),
        (zeros(400).as_strided((1, 1, 5, 16), (3, 7, 16, 1)), True),
        (zeros(2, 4, 5, 20)[..., :16], False),
        (zeros(2, 4, 16, 8).transpose(2, 3), False),
        (zeros(2, 1, 5, 16).expand(2, 4, 5, 16), False),
        (zeros(641)[1:].view(2, 4, 5, 16), False),
    ],
)
def test_only_what_the_kernels_cannot_address_is_copied(tensor, in_place):
    result = _addressable(tensor)
    assert (result is tensor) == in_place
    assert result.data_ptr() % 16 == 0
    assert all(result.stride(axis) % 8 == 0 for axis in range(3) if result.size(axis) > 1)


@pytest.mark.parametrize(
    ("offsets", "kind", "message"),
    [
        (torch.tensor([0, 5]), TypeError, "cu_seqlens_k must have the dtype torch.int32"),
        ([0, 5], TypeError, "cu_seqlens_k must be a torch.Tensor"),
        (zeros(3, dtype=torch.int32), ValueError, "equally long"),
    ],
)
def test_bad_offsets_are_named(offsets, kind, message):
    with pytest.raises(kind, match=message):
        attnbench.attention_varlen(
            *zeros(3, 5, 2, 8), cu_seqlens_q=zeros(2, dtype=torch.int32), cu_seqlens_k=offsets
        )


def test_importing_the_package_does_not_import_torch():
    check = "import sys, attnbench.__main__; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
