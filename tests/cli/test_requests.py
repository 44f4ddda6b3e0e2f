"""Serving batches, through the program."""

import pytest
from program import CPU, QUICK, as_json, attnbench, load, refusal

MIXED = "3q1s129_q40_2q4s70_q33s140"
LONG = "_".join(f"q1s{keys}" for keys in range(10, 30))


@pytest.mark.parametrize(
    "axes",
    [
        f"--requests {MIXED} --causal-align bottom-right,top-left",
        f"--requests {MIXED} --window 30 --chunk 64 --layout bhsd",
        f"--requests {MIXED} --sinks --softcap 5 --v-head-dim 24 --v-stride-mult 2",
        "--requests q5s40,2q20_q9 --inputs rising --dtypes f32",
    ],
)
def test_both_implementations_pass_the_check(axes):
    rows = as_json(f"check {CPU} --kv-heads 1 {axes} --causal both --pass fwd+bwd")["results"]
    assert len(rows) >= 4
    assert {row["status"] for row in rows} == {"ok"}, rows


def test_flops_count_each_request_alone():
    (case,) = as_json(f"plan {CPU} --requests 2q3s5_q4")["cases"]
    assert case["flops"] == 2 * 4 * 16 * (2 * (3 + 4 + 5) + 10)


def test_a_stored_run_is_reported_sliced_and_gated_by_its_requests(tmp_path):
    file = tmp_path / "run.json"
    attnbench(f"run {QUICK} --requests {MIXED},{LONG},q8 -o", file)
    labels = [row["case"]["requests"] for row in load(file)["results"]][::2]
    assert (labels[0], labels[1][:7], labels[2]) == (MIXED, "20reqs@", "q8")
    assert MIXED in attnbench("report", file).stdout
    assert f">requests {MIXED}<" in attnbench("report --format html", file).stdout
    assert as_json("report", file)["results"] == load(file)["results"]
    for asked, label in [(MIXED.upper(), MIXED), (LONG, labels[1]), (labels[1], labels[1])]:
        rows = as_json("report", file, "--requests", asked)["results"]
        assert [row["case"]["requests"] for row in rows] == [label] * 2
    attnbench("diff", file, file)


def test_a_hundred_thousand_requests_plan(tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text("requests: " + "_".join(f"q1s{1 + i % 997}" for i in range(100_000)))
    (case,) = as_json("plan --page-size 16", spec)["cases"]
    assert (case["case"]["seq"], case["case"]["requests"][:11]) == (100_000, "100000reqs@")


def test_a_bad_segment_is_named():
    assert "segment 2, 'q9s4'" in refusal("plan --requests q1s8_q9s4_q2")


def test_random_shapes_take_none():
    assert "takes no requests" in refusal("plan --random 3 --requests q1s8")
