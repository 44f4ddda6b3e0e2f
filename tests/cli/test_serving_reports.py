"""Serving batches, MLA and FP8 in the IO model, in tables and in result files."""

import csv
import json
import re

import pytest
from program import QUICK, as_json, attnbench
from result_files import CARD, save, timed, validate

GROUPED = "--heads 32 --kv-heads 8 --head-dim 128"
MLA = "--heads 16 --kv-heads 1 --head-dim 576 --v-head-dim 512 --mla true"
HOPPER = {**CARD, "ceilings": {"gemm_tflops": {"bf16": 800, "e4m3": 1600}, "copy_gbps": 3200}}
FP8_CACHE = {"dtype": "bf16", "kv_dtype": "e4m3"}
QUALIFIERS = ["without FP8", "in e4m3", "in bf16 with K and V in e4m3"]


def lines(path):
    text = attnbench("report --brief", path).stdout
    return [" ".join(line.replace("|", " ").split()) for line in text.splitlines()]


def serving_row(ms, requests, queries, keys, count, **axes):
    """For `count` equal requests, each of whose queries sees all of its keys."""
    case = {"seq_kv": count * keys, "requests": requests, "page_size": 16, "dtype": "bf16", **axes}
    pattern = {"sequences": count, "longest": queries, "longest_keys": keys}
    return timed(ms, seq=count * queries, case=case, visible_pairs=count * queries * keys, **pattern)


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


@pytest.mark.parametrize(
    ("flags", "query_bytes", "key_bytes"),
    [
        (f"{GROUPED} --requests 4q1s1000 --page-size 16", 4 * 32 * 512, 4000 * 8 * 512),
        (f"{GROUPED} --requests q1s50_q1s9000 --page-size 64 --window 100", 2 * 32 * 512, 150 * 8 * 512),
        (f"{MLA} --requests 4q1s1000", 4 * 16 * 2 * 1088, 4000 * 2 * 576),
        (f"{MLA} --requests 4q1s1000 --kv-dtype fp8", 4 * 16 * 2 * 1088, 4000 * 576),
        (f"{GROUPED} --seq 1 --seq-kv 1000 --kv-dtype fp8", 32 * 512, 1000 * 8 * 256),
        (f"{GROUPED} --seq 1000 --dtypes fp8", 1000 * 32 * (128 + 256), 1000 * 8 * 256),
    ],
)
def test_bytes_count_each_key_that_is_read_once_in_its_own_dtype(flags, query_bytes, key_bytes):
    (case,) = as_json(f"plan {flags}")["cases"]
    assert case["fused"]["model_hbm_bytes"] == query_bytes + key_bytes


def test_naive_holds_fp8_inputs_and_their_scores_in_16_bits():
    (case,) = as_json("plan --seq 64 --heads 1 --head-dim 16 --dtypes fp8")["cases"]
    assert case["score_bytes_per_head"] == 64 * 64 * 2
    assert case["materialised"]["needed_bytes"] - case["fused"]["needed_bytes"] == (64 + 3 * 16) * 64 * 2
    assert case["ridge"] == 500


def test_serving_tables_give_the_shares_of_the_ceilings_that_matter(tmp_path):
    decode = serving_row(0.1, "32q1s1k", 1, 1024, 32)
    only_decodes = lines(save(tmp_path / "a.json", decode, environment=HOPPER))
    assert "seq time p10/p90 GB/s of copy peak speed-up p10/p90" in only_decodes
    assert "requests 32q1s1k, page_size 16" in only_decodes[1]

    prefill = serving_row(0.1, "q2ks4k", 2048, 4096, 1)
    mixed = lines(save(tmp_path / "b.json", decode, prefill, environment=HOPPER))
    assert "seq seq_kv requests time p10/p90 TFLOP/s of GEMM GB/s of copy peak speed-up p10/p90" in mixed
    assert any(line.startswith("2048 4096 q2ks4k 100 µs 99.8/100 344 43% 252 7.9%") for line in mixed)
    assert not any(line.startswith("Bound by memory") for line in mixed)

    sizes = {"heads": 128, "kv_heads": 1, "head_dim": 576, "v_head_dim": 512, "mla": True}
    latent = serving_row(0.25, "64q1s8k", 1, 8192, 64, **sizes)
    assert any(
        "584 73% 2487 78%" in line for line in lines(save(tmp_path / "c.json", latent, environment=HOPPER))
    )


def test_charts_name_requests_and_pages(tmp_path):
    rows = [serving_row(1, f"{n}q1s1k", 1, 1024, n, page_size=size) for n in (2, 4) for size in (1, 16)]
    chart = attnbench("report --format svg", save(tmp_path / "r.json", *rows, environment=HOPPER)).stdout
    assert "requests 4q1s1k, page_size 1<" in chart and "Modelled GB/s" in chart


def test_fp8_shares_no_table_and_no_mean(tmp_path):
    kinds = [({"dtype": "bf16"}, 2), ({"dtype": "e4m3"}, 4), (FP8_CACHE, 8)]
    rows = [
        timed(ms, impl, seq, case=case)
        for case, speedup in kinds
        for seq in (4096, 8192)
        for impl, ms in [("naive", speedup), ("fused", 1)]
    ]
    text = lines(save(tmp_path / "r.json", *rows, environment=HOPPER))
    for words, mean in [("bf16", 2), ("e4m3", 4), ("bf16 with K and V in e4m3", 8)]:
        assert f"Test card: {words}, no mask, fwd" in text
        title = "Speed-up over naive, all tables " + ("without FP8" if words == "bf16" else f"in {words}")
        first = next(line for line in text[text.index(title) :] if line.startswith("fused"))
        assert first == f"fused {mean}.000x {mean}.000x {mean}.000x 2"


def precision_rows(impl, *times):
    """Two lengths each in bf16, in e4m3, and with a cache in e4m3."""
    cases = [{"dtype": "bf16"}, {"dtype": "e4m3"}, FP8_CACHE]
    return [
        timed(ms, impl, seq, case=case) for case, ms in zip(cases, times, strict=True) for seq in (4096, 8192)
    ]


@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_fp8_has_summaries_of_its_own(tmp_path, form):
    path = save(tmp_path / "r.json", *precision_rows("naive", 2, 4, 8), *precision_rows("fused", 1, 1, 1))
    _, *summaries = attnbench(f"report --format {form}", path).stdout.split("Summary")
    for summary, qualifier, speedup in zip(summaries, QUALIFIERS, ["2.00x", "4.00x", "8.00x"], strict=True):
        assert summary.startswith(f" {qualifier}")
        assert re.findall(r"\d\.\d\dx", summary.split("</table>")[0]) == [speedup]


def test_the_best_overall_is_chosen_for_each_precision(tmp_path):
    rows = [*precision_rows("fused", 1, 2, 1), *precision_rows("fused:sm80", 2, 1, 2)]
    path = save(tmp_path / "r.json", *rows)
    text = attnbench("report --best", path).stdout
    assert [line for line in text.splitlines() if line.startswith("Best over")] == [
        f"Best over all 2 cases {qualifier}: {impl}. It wins each one."
        for qualifier, impl in zip(QUALIFIERS, ["fused", "fused:sm80", "fused"], strict=True)
    ]
    assert text.count("Best of 2 settings") == 3 and "none has a time" not in text
    contests = as_json("report --best", path)["best"]
    assert [(one.get("fp8"), one["overall"]["impl"], len(one["cases"])) for one in contests] == [
        (None, "fused", 2),
        ("e4m3", "fused:sm80", 2),
        ("bf16 with K and V in e4m3", "fused", 2),
    ]
    records = csv.DictReader(attnbench("report --best --format csv", path).stdout.splitlines())
    assert {(one["place"], one["best_overall"]) for one in records} == {
        ("winner", "true"),
        ("runner-up", "false"),
    }


def test_a_gain_in_fp8_hides_no_loss_in_a_diff(tmp_path):
    save(tmp_path / "old.json", *precision_rows("fused", 1, 1, 1))
    save(tmp_path / "new.json", *precision_rows("fused", 1.02, 0.8, 0.5))
    words, options = "diff old.json new.json --max-mean-slowdown 1%", {"cwd": tmp_path, "status": 1}
    for form in "table", "md":
        text = attnbench(f"{words} --format {form}", **options).stdout
        assert "FAIL: the mean of fused without FP8 is +2.0%" in text
        _, *tables = text.split("Test card: rows ")
        for table, qualifier, change in zip(tables, QUALIFIERS, ["+2.0%", "-20.0%", "-50.0%"], strict=True):
            assert (
                table.startswith(qualifier) and len(re.findall(r"same|faster", table.split("FAIL")[0])) == 2
            )
            assert f"Geometric mean change {qualifier}: {change}" in text
    junit = attnbench(f"{words} --format junit", **options).stdout
    assert re.findall(r'name="geometric mean ([^"]*)"', junit) == QUALIFIERS
    diff = as_json(words, **options)
    assert diff["geomean_ratio"] == pytest.approx(1.02)
    assert diff["fp8_geomean_ratios"] == pytest.approx({"e4m3": 0.8, "bf16 with K and V in e4m3": 0.5})
    assert [(mean.get("fp8"), mean["fails"]) for mean in diff["means"][:2]] == [(None, True), ("e4m3", False)]


def test_a_models_pass_in_fp8_has_a_table_of_its_own(tmp_path):
    layers = {"model": "m", "tp": 1, "kind": "full", "layers": 2, "model_layers": 2, "kv_cache_bytes": 1}
    cases = [{"dtype": "bf16"}, {"dtype": "e4m3"}]
    rows = [timed(1, case=case, models=[{**layers, "group": i}]) for i, case in enumerate(cases)]
    text = lines(save(tmp_path / "r.json", *rows, environment=HOPPER))
    assert [line.split(":")[0] for line in text if "whole pass" in line] == [
        "Attention time of a whole pass without FP8",
        "Attention time of a whole pass in e4m3",
    ]


def test_a_models_plan_in_fp8_has_a_table_of_its_own():
    text = attnbench("plan --model llama3-8b --seq 1 --seq-kv 1k --kv-dtype bf16,fp8").stdout
    _, plain, cached = text.split("Attention of a whole pass ")
    assert plain.startswith(QUALIFIERS[0]) and "128 MiB" in plain and "64 MiB" not in plain
    assert cached.startswith(QUALIFIERS[2]) and "64 MiB" in cached and "128 MiB" not in cached


def test_the_worst_cases_are_ranked_within_a_precision(tmp_path):
    fused = [{**row, "repeat": f"--row {i}"} for i, row in enumerate(precision_rows("fused", 1, 1, 1))]
    path = save(tmp_path / "r.json", *precision_rows("naive", 2, 4, 8), *fused)
    _, *sections = "\n".join(lines(path)).split("Worst cases of fused ")
    assert [section.split(",")[0] for section in sections] == QUALIFIERS
    assert [re.findall(r"--row (\d)", section) for section in sections] == [
        ["0", "1"],
        ["2", "3"],
        ["4", "5"],
    ]


def test_the_error_against_unquantised_inputs_is_in_every_format(tmp_path):
    row = timed(1, case=FP8_CACHE, rel_error=0.002, unquantised_error=0.04)
    path = save(tmp_path / "r.json", row, timed(1, case={"dtype": "bf16"}), environment=HOPPER)
    text = lines(path)
    assert sum("peak error vs unquantised" in line for line in text) == 1
    assert any("1 MiB 2.0e-03 4.0e-02" in line for line in text)
    records = csv.DictReader(attnbench("report --format csv", path).stdout.splitlines())
    assert [record["unquantised_error"] for record in records] == ["0.04", ""]
    results = as_json("report", path)
    assert [row.get("unquantised_error") for row in results["results"]] == [0.04, None]
    validate(results)


@pytest.mark.parametrize(
    ("case", "tflops", "is_marked"),
    [({"dtype": "e4m3"}, 2000, False), ({"dtype": "e4m3"}, 2500, True), (FP8_CACHE, 1300, True)],
)
def test_only_fp8_products_are_held_against_the_fp8_ceiling(tmp_path, case, tflops, is_marked):
    ms = 4 * 16 * 1024 * 1024 * 64 / (tflops * 1e9)
    (row,) = as_json("report", save(tmp_path / "r.json", timed(ms, case=case), environment=HOPPER))["results"]
    assert ("warning" in row) == is_marked


def test_shards_of_serving_cases_merge_and_match_in_a_diff(tmp_path):
    sweep = f"run {QUICK} --impls fused --requests q3_2q1s9 --page-size 0,2 --mla both"
    sweep += " --dtypes bf16 --kv-dtype bf16,fp8"
    for shard in (1, 2):
        attnbench(f"{sweep} --shard {shard}/2 -o {shard}.json", cwd=tmp_path)
    attnbench("merge 1.json 2.json -o all.json", cwd=tmp_path)
    results = json.loads((tmp_path / "all.json").read_text())
    validate(results)
    assert results["complete"] and len(results["results"]) == 8
    rows = as_json("diff all.json all.json --allow-unclear", cwd=tmp_path)["rows"]
    assert len(rows) == 8 and all(row["old"] and row["new"] for row in rows)
