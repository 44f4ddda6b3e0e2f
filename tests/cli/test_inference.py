"""Paged caches, MLA and FP8, through the program."""

import re

import pytest
from program import CPU, QUICK, as_json, attnbench, load

MIXED = "--requests 3q1s129_q40_2q4s70"


def planned(words: str) -> list[dict]:
    return [entry["case"] for entry in as_json(f"plan {words}")["cases"]]


@pytest.mark.parametrize(
    "axes",
    [
        f"{MIXED} --page-size 1,7,256 --window 30 --chunk 64 --layout bhsd",
        f"{MIXED} --page-size 16 --mla --v-head-dim 8,16 --sinks --softcap 5",
        "--batch 3 --seq 2 --seq-kv 50 --page-size 16 --inputs normal,rising,first-key --dtypes f32",
        f"{MIXED} --page-size 0,16 --mla both --dtypes f16,bf16,fp8 --kv-dtype fp8",
        "--lengths 30+0+50 --mask none,0.5 --dropout 0,0.1 --dtypes fp8",
    ],
)
def test_both_implementations_pass_the_check(axes: str) -> None:
    rows = as_json(f"check {CPU} --kv-heads 1,2 {axes}")["results"]
    assert len(rows) >= 8
    assert {row["status"] for row in rows} == {"ok"}, rows


@pytest.mark.parametrize("axes", ["--page-size 4", "--mla", "--dtypes fp8", "--dtypes f16 --kv-dtype fp8"])
def test_a_backward_pass_is_unsupported(axes: str) -> None:
    rows = as_json(f"run {QUICK} --seq 8 {axes} --pass fwd,bwd")["results"]
    assert [row["status"] for row in rows] == ["ok", "ok", "unsupported", "unsupported"]
    assert "no backward pass" in rows[-1]["reason"]


def test_a_stored_run_names_its_copies_and_what_fp8_gives_up(tmp_path) -> None:
    file = tmp_path / "run.json"
    attnbench(f"run {QUICK} {MIXED} --page-size 16 --dtypes bf16 --kv-dtype bf16,fp8 -o", file)
    rows = load(file)["results"]
    assert [row["variant"] for row in rows] == [
        "eigen-materialised-gathered-padded",
        "eigen-tiled",
        "eigen-materialised-gathered-padded-dequantised",
        "eigen-tiled-dequantised",
    ]
    assert all(row["rel_error"] < 0.015 < row["unquantised_error"] < 0.06 for row in rows[2:])
    assert as_json("report", file, "--kv-dtype", "fp8", "--page-size", "16")["results"] == rows[2:]
    attnbench("diff", file, file)


@pytest.mark.parametrize(
    ("shape", "latent"),
    [
        ("--requests 64q1s8k_q4s100", True),
        ("--seq 1 --seq-kv 8k", True),
        ("--requests q512s4k --mla", True),
        ("--requests q512s4k", False),
        ("--requests q1s8k --mla false", False),
        ("--seq 1 --seq-kv 8k --pass bwd", False),
    ],
)
def test_deepseek_decodes_against_its_latent(shape: str, latent: bool) -> None:
    (prefill,) = planned("--model deepseek-v3 --seq 1k")
    (case,) = planned(f"--model deepseek-v3 --tp 8 {shape}")
    sizes = [case[key] for key in ("heads", "kv_heads", "head_dim", "v_head_dim")]
    assert sizes == ([16, 1, 576, 512] if latent else [16, 16, 192, 128])
    assert (case.get("mla", False), case["scale"]) == (latent, prefill["scale"])


def test_a_mixed_batch_is_a_call_for_each_form() -> None:
    words = "plan --model deepseek-v3 --requests 5q1s4k_q2k_3q1s4k"
    whole, parts = as_json(words), as_json("plan --model deepseek-v3 --requests q2k,8q1s4k")
    assert [entry["case"] for entry in whole["cases"]] == [entry["case"] for entry in parts["cases"]]
    assert [entry["case"]["head_dim"] for entry in whole["cases"]] == [192, 576]
    (model,) = whole["models"]
    assert model["layers"] == 61
    for total in ("flops", "kv_cache_bytes"):
        assert model[total] == sum(part[total] for part in parts["models"])
    assert "mixes prefills and decodes" in attnbench(words).stderr


@pytest.mark.parametrize(
    ("words", "head_dim"),
    [
        ("deepseek-v3 --mla", 576),
        ("deepseek-v3 --mla false", 192),
        ("deepseek-v3 --kv-heads 128", 192),
        ("deepseek-v3 --pass bwd", 192),
        ("llama3-8b", 128),
    ],
)
def test_a_mixed_batch_of_one_form_stays_whole(words: str, head_dim: int) -> None:
    (case,) = planned(f"--requests q2k_8q1s4k --model {words}")
    assert (case["requests"], case["head_dim"]) == ("q2k_8q1s4k", head_dim)


def test_a_models_line_needs_both_calls(tmp_path) -> None:
    file = tmp_path / "run.json"
    attnbench("run --device cpu --samples 1 --model deepseek-v3 --tp 128 --requests q8_2q1s16 -o", file)
    assert [row["models"][0]["calls"] for row in load(file)["results"]] == [2] * 4
    assert re.search(r"deepseek-v3 tp128 +8/2 +61 \|", attnbench("report", file).stdout)
    assert "some of their cases are missing" in attnbench("report", file, "--requests", "q8").stdout


def test_an_fp8_cache_is_half_the_size() -> None:
    models = as_json("plan --model llama3-8b --requests 4q1s1k --kv-dtype bf16,fp8")["models"]
    assert [model["kv_cache_bytes"] for model in models] == [2**29, 2**28]
