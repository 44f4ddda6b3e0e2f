import csv
import io

import pytest
from program import CPU, QUICK, as_json, attnbench, install_root, load, refusal

LAYER = f"{QUICK} --scope layer --batch 3 --seq 24 --pass fwd+bwd"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("layer") / "layer.json"
    return path, attnbench(f"run {LAYER} -o", path).stdout


def test_samples_a_second_stand_beside_the_time(stored):
    path, table = stored
    assert all(word in table for word in ("layer, f32", "samples/s", "peak"))
    records = csv.DictReader(io.StringIO(attnbench("report --format csv", path).stdout))
    for row, record in zip(load(path)["results"], records, strict=True):
        expected = pytest.approx(3 * 1000 / row["ms"]["median"], rel=1e-5)
        assert row["samples_per_second"] == expected
        assert float(record["samples_per_second"]) == expected
    assert "Samples/s: layer" in attnbench("report --format svg --charts samples", path).stdout


def test_the_two_scopes_get_a_table_each():
    table = attnbench(f"run {QUICK} --seq 16 --scope attention,layer").stdout
    attention, layer = table.split("layer, f32")
    assert "TFLOP/s" in attention and "samples/s" not in attention
    assert "samples/s" in layer


def test_flops_add_the_projections():
    attention, layer = as_json(f"plan {CPU} --batch 3 --seq 24 --pass fwd+bwd --scope attention,layer")[
        "cases"
    ]
    assert layer["flops"] - attention["flops"] == 6 * (3 * 24) * (12 * 32 * 32)


def test_breakdown_lists_the_stages_of_the_pass():
    row = as_json(f"run {QUICK} --scope layer --seq 16 --pass bwd --impls fused --breakdown")["results"][0]
    names = [stage["name"] for stage in row["stages"]]
    assert "attention bwd" in names and "attention" not in names


def test_the_example_plugin_runs_inside_the_layer():
    library = install_root() / "libexec/libattnbench_test_example.so"
    (row,) = as_json(f"run {QUICK} --scope layer --seq 16 --impls mine --plugin", library)["results"]
    assert row["status"] == "ok" and "note" not in row


def test_a_packed_batch_counts_each_sequence_as_a_sample():
    rows = as_json(f"run {QUICK} --scope layer --lengths 5+20+9 --dropout 0.1 --causal true --pass fwd+bwd")[
        "results"
    ]
    assert [row["status"] for row in rows] == ["ok", "ok"]
    for row in rows:
        assert row["samples_per_second"] == pytest.approx(3 * 1000 / row["ms"]["median"], rel=1e-5)


def test_axes_that_the_projection_fixes_make_no_further_cases():
    assert (
        len(as_json(f"plan {CPU} --seq 16 --scope layer --layout bshd,bhsd --v-stride-mult 1,3")["cases"])
        == 1
    )


def test_shapes_that_no_layer_has_are_refused():
    assert "seq_kv (32) must equal seq (16)" in refusal(f"run {CPU} --scope layer --seq 16 --seq-kv 32")
    assert "(3 * 10)" in refusal("run --device cpu --scope layer --seq 16 --heads 3 --head-dim 10")


@pytest.mark.parametrize("memory", ["79GiB", "139GiB"])
def test_the_shipped_sweep_ends_at_the_baselines_first_oom(memory):
    cases = as_json(f"plan layer --mem-limit {memory}")["cases"]
    assert [case["expected_oom"] for case in cases] == [[]] * 7 + [["naive"]]
