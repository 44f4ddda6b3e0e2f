"""What `run` measures, prints and writes."""

import contextlib
import json
import os
import pty
import shutil
import subprocess

import pytest
from program import CPU, QUICK, as_json, attnbench, command, install_root, load, misbehaving, refusal


def test_a_run_prints_tables_and_saves_the_planned_cases(tmp_path):
    done = attnbench("run smoke --device cpu -o", tmp_path / "out.json")
    assert "CPU" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]

    saved = load(tmp_path / "out.json")
    assert saved["complete"] is True
    assert all(saved["environment"][key] for key in ("device", "host", "commit", "program_hash"))
    planned = as_json("plan smoke --device cpu")["cases"]
    expected = [(entry["case"], entry["flops"], impl) for entry in planned for impl in ("naive", "fused")]
    assert [(row["case"], row["flops"], row["impl"]) for row in saved["results"]] == expected
    assert {(row["status"], len(row["samples_ms"])) for row in saved["results"]} == {("ok", 5)}


def test_each_bad_implementation_costs_its_own_row_in_every_case():
    bad = {"faults": "crashed", "nan": "wrong", "errors": "crashed", "nothing": "wrong", "drifts": "wrong"}
    rows = as_json(f"run {QUICK} --seq 8,9", *misbehaving(*bad), status=1)["results"]
    expected = {"naive": "ok", "fused": "ok", **bad}
    assert [(row["impl"], row["status"]) for row in rows] == 2 * list(expected.items())
    assert all(("ms" in row) == (row["status"] == "ok") for row in rows)
    assert all("speedup" in row for row in rows if row["impl"] == "fused")


def test_a_hang_costs_its_own_row():
    rows = as_json(f"run {QUICK} --seq 8 --timeout 2", *misbehaving("hangs"), status=1)["results"]
    assert [row["status"] for row in rows] == ["ok", "ok", "timeout"]


def test_a_crashed_baseline_leaves_times_without_speedups():
    rows = as_json(f"run {QUICK} --seq 8 --baseline faults", *misbehaving("faults"), status=1)["results"]
    assert [("ms" in row, "speedup" in row) for row in rows] == [(True, False), (True, False), (False, False)]


def test_oom_and_unsupported_are_results_and_leave_no_trace():
    words = f"run {QUICK} --seq 64,1k,65 --mem-limit 4MiB"
    rows = as_json(words, *misbehaving("declines"))["results"]
    fits = ["ok", "ok", "unsupported"]
    assert [row["status"] for row in rows] == [*fits, "oom", "ok", "unsupported", *fits]


def test_a_plugin_without_a_name_runs_under_its_own():
    library = misbehaving("correct")[0].split("=", 2)[2]
    saved = as_json(f"run {QUICK} --seq 8 --plugin", library)
    (name,) = saved["environment"]["plugin_hashes"]
    assert [row["impl"] for row in saved["results"]] == ["naive", "fused", name]


@pytest.mark.parametrize("names", [("flash",), ("correct", "correct")])
def test_a_plugin_cannot_take_a_name_in_use(names):
    assert "is taken" in refusal(f"run {QUICK} --seq 8", *misbehaving(*names))


def test_shards_split_the_cases_and_may_be_empty():
    shards = [as_json(f"run {QUICK} --seq 1..4 --shard {index}/4") for index in (1, 2, 3, 4)]
    lengths = [[row["case"]["seq"] for row in shard["results"]] for shard in shards]
    assert lengths == [[1, 1], [2, 2], [4, 4], []]
    assert all(shard["complete"] for shard in shards)


def test_breakdown_times_the_baselines_stages():
    naive, fused = as_json(f"run {QUICK} --seq 8 --breakdown")["results"]
    assert len(naive["stages"]) == 3
    assert "stages" not in fused


@pytest.mark.parametrize(("impl", "is_told"), [("fused", True), ("naive", False)])
def test_breakdown_says_when_nothing_has_stages(impl, is_told):
    done = attnbench(f"run {QUICK} --seq 8 --breakdown --impls {impl}")
    assert ("no implementation that was timed has stages" in done.stderr) == is_told


def test_profile_takes_one_sample():
    rows = as_json(f"run {CPU} --seq 8 --profile")["results"]
    assert [len(row["samples_ms"]) for row in rows] == [1, 1]


def test_an_unwritable_output_is_refused_before_measuring(tmp_path):
    words = f"run {QUICK} --seq 8 --timeout 1000 -o"
    assert "cannot write" in refusal(words, tmp_path / "missing/out.json", *misbehaving("hangs"))


def test_the_output_cannot_be_the_spec(tmp_path):
    (tmp_path / "spec.json").write_text('{"seq": 8}')
    assert "overwrite" in refusal(f"run spec.json {QUICK} -o ./spec.json", cwd=tmp_path)
    assert load(tmp_path / "spec.json") == {"seq": 8}


def test_a_pipe_gets_one_document_and_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(command(f"run {QUICK} --seq 8,9 -o", tmp_path / "pipe")) as run:
        assert len(load(tmp_path / "pipe")["results"]) == 4
    assert run.returncode == 0
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_stdout_as_the_output_gets_only_json(name):
    assert json.loads(attnbench(f"run {QUICK} --seq 8 -o {name}").stdout)["complete"] is True


def test_a_worker_that_cannot_start_exits_3_and_spares_the_old_file(tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(install_root() / "bin/attnbench", tmp_path / "bin")
    (tmp_path / "out.json").write_text("old")
    done = attnbench(
        f"run {QUICK} --seq 8 -o out.json", executable=tmp_path / "bin/attnbench", cwd=tmp_path, status=3
    )
    assert "the worker cannot start" in done.stderr
    assert (tmp_path / "out.json").read_text() == "old"


def on_a_terminal(**variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    words = command(f"run {CPU} --seq 8,9 --seconds 0.3 --no-flush")
    text = b""
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux reports a terminal's end
            while True:
                text += os.read(ours, 4096)
    os.close(ours)
    return text.decode()


def test_a_terminal_gets_a_progress_bar_and_colour_unless_it_declines():
    coloured, plain = on_a_terminal(), on_a_terminal(NO_COLOR="1")
    assert "\x1b[0m" in coloured
    assert "] 0/2: " in plain  # later frames are skipped if the cases are quick
    assert "\x1b" not in plain.replace("\x1b[K", "")
