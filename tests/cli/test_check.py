"""The `check` command's verdicts."""

import csv
import shlex

import pytest
from program import CPU, as_json, attnbench, misbehaving, refusal


def test_a_healthy_build_passes_with_the_baselines_overflow_as_a_known_limit():
    text = attnbench("check --device cpu --small --random 5 --dtypes f16").stdout
    assert "Known limits" in text
    assert " 0 failed" in text


@pytest.mark.parametrize("selection", ["--device cpu --edge empty-rows", f"{CPU} --seq 9 --causal"])
def test_a_failure_prints_a_command_that_repeats_it(selection):
    words = f"check {selection} --seed 3 --impls nan"
    failure = as_json(words, *misbehaving("nan"), status=1)["results"][0]
    assert failure["repeat"] in attnbench(words, *misbehaving("nan"), status=1).stdout
    assert failure in as_json("", *shlex.split(failure["repeat"])[1:], status=1)["results"]


def test_one_dropped_key_in_16k_is_wrong():
    words = f"check {CPU} --seq 4 --seq-kv 16385 --dtype bf16"
    rows = as_json(words, *misbehaving("drops-key"), status=1)["results"]
    assert [row["status"] for row in rows] == ["ok", "ok", "wrong"]


def test_a_crash_fails_its_own_row():
    text = attnbench(f"check {CPU} --seq 9 --format csv", *misbehaving("faults"), status=1).stdout
    assert [row["status"] for row in csv.DictReader(text.splitlines())] == ["ok", "ok", "crashed"]


def test_nothing_to_judge_exits_2():
    done = attnbench(f"check {CPU} --seq 9 --impls declines", *misbehaving("declines"), status=2)
    assert "nothing was checked" in done.stderr
    assert "no built-in case" in refusal("check --device cpu --head-dim 1000")
