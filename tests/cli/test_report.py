import csv
import itertools
import random
import re
import shlex

import pytest
from program import QUICK, as_json, attnbench, refusal
from result_files import CARD, save, sweep_rows, timed, untimed


@pytest.fixture(autouse=True)
def default_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


def test_a_newer_axis_shows_only_where_it_is_used(tmp_path):
    plain = save(tmp_path / "plain.json", timed(1))
    scaled = save(tmp_path / "scaled.json", timed(1), timed(2, case={"scale": 0.25}))
    for form in ("table", "csv", "svg"):
        assert "scale" not in attnbench("report", plain, "--format", form).stdout
        assert "scale" in attnbench("report", scaled, "--format", form).stdout
    records = csv.DictReader(attnbench("report --format csv", scaled).stdout.splitlines())
    assert [record["scale"] for record in records] == ["auto", "0.25"]


@pytest.fixture
def stored(tmp_path):
    return save(tmp_path / "sweep.json", *sweep_rows())


def lines(words, *more):
    """The output with its padding and column rules removed."""
    return [" ".join(line.replace("|", " ").split()) for line in attnbench(words, *more).stdout.splitlines()]


def records(words, *more):
    return list(csv.DictReader(attnbench(words, *more, "--format=csv").stdout.splitlines()))


def test_a_row_has_times_rates_memory_and_speedup(stored):
    text = lines("report", stored)
    assert text[0] == "Test card: f16, no mask, fwd"
    assert text[1].startswith("baseline naive, burst regime, batch 1, heads 16,")
    assert "4096 8.00 ms 7.98/8.02 8.59 1 MiB 1.00 ms 0.998/1.00 68.7 1 MiB 8.00x 7.98/8.02" in text
    assert "8192 OOM, needs 128 GiB 4.00 ms 3.99/4.01 68.7 1 MiB -" in text
    assert any(line.startswith("512 200 µs 200/200 5.37 1 MiB 100 µs 99.8/100") for line in text)
    assert [line.split()[0] for line in text if "~1.00x" in line] == ["256"]
    assert "Geometric mean speed-up: fused 1.682x (4 of 5 cases)" in text


def test_the_summary_names_the_first_win_and_the_first_oom(stored):
    assert "f16, no mask, fwd fused seq 512 8.00x seq 8192" in lines("report", stored)
    assert "f16, no mask, fwd fused never 1.00x none" in lines("report --seq 128,256", stored)
    assert "Summary" not in lines("report --brief", stored)


def test_cases_bound_by_memory_show_their_bandwidth(stored):
    only = lines("report --brief --seq 128", stored)
    assert "seq time p10/p90 GB/s of copy peak time p10/p90 GB/s of copy peak speed-up p10/p90" in only
    assert any("20.0 µs 20.0/20.0 52.4 1.6% 1 MiB" in line for line in only)
    mixed = lines("report --brief", stored)
    first = mixed.index("Bound by memory: f16, no mask, fwd") + 4
    assert mixed[first : first + 3] == ["128 315 10% 52.4 1.6%", "256 262 8.2% 52.4 1.6%", ""]
    assert "GB/s" not in attnbench("report --brief --seq 4096", stored).stdout


def test_means_share_their_cases_and_say_what_is_missing(tmp_path):
    rows = [timed(8, "naive", seq) for seq in range(1, 6)]
    rows += [timed(ms, "fused", seq) for seq, ms in enumerate([1, 1, 8, 8, 8], 1)]
    rows += [timed(2, "mine", 1), timed(2, "mine", 2), untimed("wrong", "mine", 3)]
    rows += [untimed("unsupported", "mine", 4), untimed("crashed", "broken", 1)]
    path = save(tmp_path / "r.json", *rows)
    text = lines("report --brief", path)
    assert "impl mean of 2 shared cases geometric mean lowest highest cases missing" in text
    assert "fused 8.000x 2.297x 1.000x 8.000x 5 of 5" in text
    assert "mine 4.000x 4.000x 4.000x 4.000x 2 of 5 1 n/s, 1 not run, 1 wrong" in text
    assert "broken - - - - 0 of 5 1 crashed, 4 not run" in text
    for form, end in [("table", "f16, no mask"), ("md", "|"), ("html", "<table"), ("svg", "Time")]:
        start = attnbench("report", path, "--format", form).stdout.split(end)[0]
        assert "mine: wrong in 1 row" in start and "broken: crashed in 1 row" in start, form


def test_summaries_and_notes_of_a_knob_sweep_stay_short(tmp_path):
    rows = [timed(1000, "naive", seq) for seq in (1, 2)]
    rows += [timed(300 - i, f"mine:tile={i}", seq, interleaved=False) for i in range(300) for seq in (1, 2)]
    text = attnbench("report --brief", save(tmp_path / "r.json", *rows)).stdout
    assert "mine:tile=4 and 295 more" in text
    assert re.findall(r"tile=(\d+)", text.split("all tables")[1]) == ["297", "298", "299"]


def test_the_summary_tells_the_cases_of_one_size_apart(tmp_path):
    cases = [case["case"] for case in as_json("plan vit-serving")["cases"]]
    rows = [timed(1, impl, case=case, size="vit") for case in cases for impl in ("naive", "fused")]
    labels = [line for line in lines("report", save(tmp_path / "r.json", *rows)) if "fwd; " in line]
    assert len(set(labels)) == 6
    assert "fwd; v_stride_mult 3, flush_mib auto fused" in labels[-1]


def test_the_io_model(stored):
    naive, fused = records("report --seq 4096", stored)
    tensors, scores = 4 * (16 * 4096 * 64 * 2), 16 * (32 << 20)
    assert int(naive["score_bytes_per_head"]) == 32 << 20
    assert (int(naive["model_hbm_bytes"]), int(fused["model_hbm_bytes"])) == (tensors + 4 * scores, tensors)
    assert (naive["model_bound"], fused["model_bound"]) == ("memory", "compute")
    assert float(fused["model_intensity"]) == 2048
    assert float(fused["gemm_share"]) == pytest.approx(68.719 / 800, rel=1e-4)
    assert float(fused["copy_share"]) == pytest.approx(tensors / 1e-3 / 3200e9)
    assert "Measured ceilings: GEMM 800 TFLOP/s, copy 3200 GB/s, ridge 250 FLOP/B" in lines("report", stored)


@pytest.mark.parametrize(
    ("flags", "queries", "keys", "channels"),
    [
        ("--seq 1 --block-mask 0.125", 1, 4096, 256),
        ("--seq 4 --block-mask 0.125", 4, 4096, 256),
        ("--seq 1 --mask 0.25", 1, 8192, 256),
        ("--seq 1 --causal --window 1k", 1, 1024, 256),
        ("--seq 1 --causal --chunk 5000", 1, 2768, 256),
        ("--seq 3000 --causal --chunk 5000", 3000, 7768, 256),
        ("--seq 1 --v-head-dim 64", 1, 32768, 192),
    ],
)
def test_a_fused_kernel_reads_only_the_keys_that_are_seen(flags, queries, keys, channels):
    (case,) = as_json(f"plan --seq-kv 32k --heads 32 --kv-heads 8 --head-dim 128 {flags}")["cases"]
    assert case["fused"]["model_hbm_bytes"] == (32 * queries + 8 * keys) * channels * 2
    assert case["materialised"]["model_hbm_bytes"] > 8 * 32768 * channels * 2


def test_the_backward_pass_and_the_footprint_count_both_head_sizes():
    (case,) = as_json("plan --seq 8 --heads 1 --head-dim 192 --v-head-dim 128 --pass bwd")["cases"]
    assert case["fused"]["model_hbm_bytes"] == case["fused"]["needed_bytes"] == 4 * 8 * (192 + 128) * 2


@pytest.mark.parametrize("seed", range(4))
def test_a_file_keeps_the_keys_that_its_masks_leave(tmp_path, seed):
    draw = random.Random(seed)
    seq, seq_kv, window = 140, 300, draw.choice([20, 100, 999])
    blocks = [[1, draw.randrange(2), 0], [0, draw.randrange(2), 1]]
    mask = [[int(seed % 2 or draw.random() < 0.01) for _ in range(seq_kv)] for _ in range(seq)]
    for name, rows in [("blocks.txt", blocks), ("mask.txt", mask)]:
        (tmp_path / name).write_text("\n".join(" ".join(map(str, row)) for row in rows))
    flags = (
        f"--seq {seq} --seq-kv {seq_kv} --causal --window {window} --block-mask blocks.txt --mask mask.txt"
    )
    attnbench(f"run {QUICK} --impls fused {flags} -o r.json", cwd=tmp_path)
    pairs = itertools.product(range(seq), range(seq_kv))
    seen = {
        j
        for i, j in pairs
        if 0 <= i + seq_kv - seq - j < window and blocks[i // 128][j // 128] and mask[i][j]
    }
    (record,) = records("report", tmp_path / "r.json")
    assert int(record["model_hbm_bytes"]) == 2 * (seq + len(seen)) * 32 * 4


def test_an_older_file_reads_no_more_keys_than_it_has_pairs(tmp_path):
    case = {"seq_kv": 32768, "heads": 32, "kv_heads": 8, "head_dim": 128, "block_mask": "12.5%@0123456789ab"}
    (record,) = records("report", save(tmp_path / "r.json", timed(1, seq=1, case=case, visible_pairs=4096)))
    assert record["model_hbm_bytes"] == "16793600"


def test_head_sizes_softcap_sinks_and_chunks_are_labelled(tmp_path):
    cases = [{}, {"head_dim": 192, "v_head_dim": 128}, {"chunk": 256, "sinks": True, "softcap": 50}]
    text = lines("report --brief", save(tmp_path / "r.json", *(timed(1, case=case) for case in cases)))
    assert any(line.startswith("seq head_dim v_head_dim time") for line in text)
    caption = " ".join(text[text.index("Test card: f16, chunk 256, fwd") + 1 :][:2])
    assert "softcap 50, sinks" in caption and "v_head_dim" not in caption


def test_csv_and_json_give_the_bytes_and_their_rate(stored):
    rows = as_json("report --seq 4096", stored)["results"]
    for record, row in zip(records("report --seq 4096", stored), rows, strict=True):
        assert list(record)[-1] == "model_gbps"
        assert int(record["model_hbm_bytes"]) == row["model_hbm_bytes"]
        rate = row["model_hbm_bytes"] / row["ms"]["median"] / 1e6
        assert [float(record["model_gbps"]), row["model_gbps"]] == pytest.approx([rate, rate])


def test_a_plan_takes_the_card_from_a_result_file(tmp_path):
    path = save(tmp_path / "small.json", environment={**CARD, "memory_bytes": 1 << 30})
    cases = as_json("plan --seq 4k,8k --like", path)["cases"]
    assert [(case["ridge"], case["expected_oom"]) for case in cases] == [(250, []), (250, ["naive"])]


def test_one_table_for_each_dtype_mask_and_pass(tmp_path):
    cases = [{}, {"head_dim": 128}, {"dtype": "tf32"}, {"causal": True, "window": 8}, {"pass": "bwd"}]
    text = lines("report --brief", save(tmp_path / "r.json", *(timed(1, case=case) for case in cases)))
    assert [line.removeprefix("Test card: ") for line in text if line.startswith("Test card")] == [
        "f16, no mask, fwd",
        "tf32, no mask, fwd",
        "f16, causal, window 8, fwd",
        "f16, no mask, bwd",
    ]
    assert sum(line.startswith("seq head_dim time") for line in text) == 1


def test_many_implementations_are_stacked_to_fit(tmp_path):
    rows = [timed(1 + i, f"fused:tile{i}", variant=f"kernel{i}") for i in range(7)]
    path = save(tmp_path / "r.json", timed(8, "naive"), *rows)
    assert "fused:tile3 4.00 ms 3.99/4.01 1.07 1 MiB 2.00x 2.00/2.00 kernel3" in lines("report", path)
    assert max(map(len, attnbench("report", path).stdout.splitlines())) <= 120


def test_caveats_and_reasons_are_shown(tmp_path):
    stages = [{"name": "scores", "median_ms": 1}, {"name": "softmax", "median_ms": 3}]
    rows = [timed(4, "naive", throttled_share=1, gated=False, stages=stages), untimed("unsupported")]
    text = "\n".join(lines("report", save(tmp_path / "r.json", *rows, complete=False)))
    for words in (
        "!4.00",
        "throttled",
        "ungated",
        "n/s",
        "why unsupported",
        "softmax 3.00 ms 75%",
        "incomplete",
    ):
        assert words in text


def test_rebasing_and_slicing_the_baseline_away(stored):
    (naive,) = records("report --seq 4096 --baseline fused --impls naive", stored)
    assert float(naive["speedup"]) == pytest.approx(1 / 8, rel=1e-3)
    rebased = as_json("report --seq 512 --baseline flash", stored)
    assert rebased["baseline"] == "fused"
    assert [row["speedup"]["median"] for row in rebased["results"]] == pytest.approx([0.5, 1], rel=1e-3)


def test_minima(tmp_path):
    path = save(tmp_path / "r.json", timed(1, "naive", spread=[9, 6, 9]), timed(1, spread=[2, 3, 3]))
    fused = records("report --stat min", path)[1]
    assert (fused["ms"], fused["speedup"], fused["ms_p10"]) == ("2", "3", "")


def test_markdown_rows_have_as_many_cells_as_their_heading(stored):
    for block in attnbench("report --format md", stored).stdout.split("\n\n"):
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in block.splitlines()}) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--baseline naiv", "did you mean 'naive'"),
        ("--impls cudnn", "cudnn"),
        ("--seq 7", "no row"),
        ("--stat max", "--stat"),
        ("--charts time", "html or svg"),
        ("--format svg --charts tim", "did you mean 'time'"),
        ("--format svg --charts speedup --impls naive", "nothing to draw"),
    ],
)
def test_bad_flags(stored, flags, cause):
    assert cause in refusal(f"report {flags}", stored)


def test_an_unknown_extension_needs_a_format(tmp_path):
    path = save(tmp_path / "r.json", timed(1))
    assert "writes no '.png' files" in refusal("report", path, "-o", tmp_path / "chart.png")
    assert not (tmp_path / "chart.png").exists()
    attnbench("report --format table", path, "-o", tmp_path / "report.log")
    attnbench("report", path, "-o", tmp_path / "bare")
    assert (tmp_path / "report.log").read_text() == (tmp_path / "bare").read_text()


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_a_time_far_above_the_gemm_ceiling_is_marked_in_every_format(tmp_path, dtype):
    ceiling_ms = 4 * 16 * 64 * 1024**2 / 800e9
    honest, false = (
        save(tmp_path / f"{share}.json", timed(ceiling_ms / share, case={"dtype": dtype}))
        for share in (1.49, 1.51)
    )
    for words, forms in [
        (["report"], "table md csv json html svg"),
        (["diff", honest], "table md json junit"),
    ]:
        for form in forms.split():
            assert "implausible" in attnbench(*words, false, "--format", form).stdout, form
            assert "implausible" not in attnbench(*words, honest, "--format", form).stdout, form


def test_random_cases_end_with_the_worst_and_their_flags(tmp_path):
    rows = [untimed("wrong", seq=9, repeat="--seq 9")]
    for seq in range(1, 8):
        rows += [timed(seq, "naive", seq), timed(4, seq=seq, repeat=f"--seq {seq} " + "--x y " * 30)]
    lines = attnbench("report --brief", save(tmp_path / "r.json", *rows)).stdout.splitlines()
    assert lines[-6:-4] == ["Worst cases of fused, against naive", "wrong: --seq 9"]
    assert [line.split()[:3] for line in lines[-4:-2]] == [["0.25x:", "--seq", "1"], ["0.50x:", "--seq", "2"]]


def test_the_flags_of_a_random_case_repeat_it():
    rows = as_json(f"run {QUICK} --random 2 --tokens 256 --seed 3 --baseline fused")["results"]
    for row in rows:
        again = as_json("run --samples 1 --warmup 0", *shlex.split(row["repeat"]))
        assert (again["results"][0]["case"], again["baseline"]) == (row["case"], "fused")


def test_errors_stand_beside_times_under_a_tolerance(tmp_path):
    rows = timed(2, "naive", rel_error=3e-4), timed(1, rel_error=0.04), untimed("oom", "naive", 2)
    assert "4.0e-02" not in attnbench("report", save(tmp_path / "r.json", *rows)).stdout
    path = save(tmp_path / "r.json", *rows, settings={"tolerance": ["fused=0.06"]})
    for form in ("table", "md", "html"):
        text = attnbench("report", path, "--format", form).stdout
        assert all(words in text for words in ("3.0e-04", "4.0e-02", "0.06")), form
    records = csv.DictReader(attnbench("report --format csv", path).stdout.splitlines())
    assert [record["tolerance"] for record in records] == ["", "0.06", ""]
