import importlib.util
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")

EXAMPLE = Path(__file__).parents[2] / "docs/examples/triton_attention.py"


def test_the_example_passes_the_check(sweep, device):
    """On the CPU it runs in Triton's interpreter."""
    flags = "--heads 2 --kv-heads 1 --seq 150 --seq-kv 70,200 --head-dim 72 --causal both --window 0,40"
    outcome = sweep(
        f"--device {device} --impls triton --dtypes f16 --warmup 0 {flags}",
        f"--plugin=triton={EXAMPLE}:attention",
        env={"TRITON_INTERPRET": "1" if device == "cpu" else "0"},
    )
    assert [row["status"] for row in outcome.rows()] == ["ok"] * 8, outcome.stdout
