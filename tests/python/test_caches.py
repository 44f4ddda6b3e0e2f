"""Pages, MLA and FP8 in Python implementations, through the program."""

from pathlib import Path

import pytest

pytest.importorskip("torch")

FUNCTIONS = Path(__file__).parent / "plugins/caches.py"
MIXED = "--requests 2q1s129_q40_q4s70"


def statuses(sweep, flags, functions, built_in=()):
    plugins = [f"--plugin={name}={FUNCTIONS}:{name}" for name in functions]
    names = ",".join([*functions, *built_in])
    rows = sweep(f"--heads 4 --kv-heads 2 --head-dim 32 {flags} --impls {names}", *plugins).rows()
    return [row["status"] for row in rows]


@pytest.mark.parametrize("batch", [MIXED, "--batch 2 --seq 3 --seq-kv 50 --layout bhsd"])
def test_a_function_gets_pages_only_by_naming_them(sweep, device, batch):
    functions = ["honest", "by_offsets", "pages_in_order", "swallowing"]
    found = statuses(sweep, f"--device {device} {batch} --page-size 16 --dtypes bf16", functions)
    assert found == ["ok", "ok", "wrong", "unsupported"]


def test_under_mla_v_is_a_view_of_k(sweep, device):
    flags = f"--device {device} {MIXED} --mla true --v-head-dim 16 --page-size 0,7 --dtypes bf16"
    found = statuses(sweep, flags, ["honest", "swallowing"], ["torch-naive", "torch-math"])
    assert found == ["ok", "unsupported", "ok", "ok", "ok", *["unsupported"] * 3]


@pytest.mark.parametrize("axes", [f"{MIXED} --dtypes bf16 --kv-dtype fp8", "--batch 2 --seq 70 --dtypes fp8"])
def test_a_function_gets_fp8_only_by_naming_the_scales(sweep, device, axes):
    found = statuses(sweep, f"--device {device} {axes}", ["honest", "first_heads_scale", "swallowing"])
    assert found == ["ok", "wrong", "unsupported"]


@pytest.mark.gpu
def test_attention_paged_passes_the_programs_check(sweep):
    assert statuses(sweep, f"{MIXED} --page-size 1,16 --dtypes bf16", ["library"]) == ["ok", "ok"]
