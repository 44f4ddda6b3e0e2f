"""--model and --tp: the cases, the lines that weigh them, and config files as people have them."""

import csv
import json
import math
from pathlib import Path

import pytest
from program import as_json, attnbench, load, refusal
from result_files import validate

RUN = "run --device cpu --samples 5 --warmup 1 --no-flush"
SHAPE = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 32}
LLAMA = SHAPE | {"model_type": "llama", "num_key_value_heads": 2}
GEMMA = LLAMA | {
    "model_type": "gemma3_text",
    "head_dim": 8,
    "query_pre_attn_scalar": 8,
    "sliding_window": 16,
    "sliding_window_pattern": 3,
}
UNKNOWN = SHAPE | {"model_type": "new"}


def write(folder, keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    return folder


def kinds(words, *more):
    """Each kind of layer as its count and its case."""
    cases = as_json(f"plan {words}", *more)["cases"]
    return {kind["kind"]: (kind["layers"], entry["case"]) for entry in cases for kind in entry["models"]}


def only_case(words, *more):
    (entry,) = as_json(f"plan {words}", *more)["cases"]
    return entry["case"]


def model_lines(text):
    section = text.split("whole pass")[1].split("\n\n")[0]
    return [line.replace("|", "").split() for line in section.split("---\n")[1].splitlines()]


CAUSAL = {"causal": True}
YARN = (0.1 * math.log(40) + 1) ** 2
BUILT_IN = {
    "llama3-8b": (32, 8, 128, CAUSAL, {"full": 32}),
    "llama3-70b": (64, 8, 128, CAUSAL, {"full": 80}),
    "llama4-scout": (40, 8, 128, CAUSAL | {"chunk": 8192}, {"chunked": 36, "full": 12}),
    "qwen3-8b": (32, 8, 128, CAUSAL, {"full": 36}),
    "qwen3-32b": (64, 8, 128, CAUSAL, {"full": 64}),
    "mistral-7b-v0.1": (32, 8, 128, CAUSAL | {"window": 4096}, {"sliding": 32}),
    "gemma2-27b": (
        32,
        16,
        128,
        CAUSAL | {"window": 4096, "softcap": 50, "scale": 1 / 12},
        {"sliding": 23, "full": 23},
    ),
    "gemma3-27b": (32, 16, 128, CAUSAL | {"window": 1024, "scale": 168**-0.5}, {"sliding": 52, "full": 10}),
    "gpt-oss-120b": (64, 8, 64, CAUSAL | {"window": 128, "sinks": True}, {"sliding": 18, "full": 18}),
    "deepseek-v3": (128, 128, 192, CAUSAL | {"v_head_dim": 128, "scale": YARN * 192**-0.5}, {"full": 61}),
    "modernbert-base": (12, 12, 64, {"window": 65}, {"full": 8, "sliding": 14}),
    "flux.1": (24, 24, 128, {}, {"full": 57}),
    "siglip-so400m": (16, 16, 72, {}, {"full": 27}),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_model_has_its_published_attention(name):
    heads, kv_heads, head_dim, options, counts = BUILT_IN[name]
    found = kinds(f"--model {name.upper()} --seq 16k")
    assert {kind: layers for kind, (layers, _) in found.items()} == counts
    plain = only_case(f"--seq 16k --dtype bf16 --heads {heads} --kv-heads {kv_heads} --head-dim {head_dim}")
    for kind, (_, case) in found.items():
        own = {
            axis: value
            for axis, value in options.items()
            if kind != "full" or axis not in ("window", "chunk")
        }
        assert case == pytest.approx(plain | own)


def test_the_listing_and_the_manual_name_the_built_in_models():
    listing = attnbench("run --list --device cpu").stdout
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    assert [name for name in BUILT_IN if name not in listing or f"`{name}`" not in manual] == []


def test_flags_override_the_model_and_what_followed_still_follows():
    case = only_case("--model gemma2-27b --seq 8k --window 256 --softcap 0 --dtype f16 --causal false")
    assert (case["window"], case["dtype"], case["causal"], "softcap" in case) == (256, "f16", False, False)
    case = only_case("--model flux.1 --seq 1k --heads 5 --head-dim 32")
    assert case == only_case("--seq 1k --heads 5 --head-dim 32 --dtype bf16")


def test_a_model_flag_takes_only_the_lengths_of_a_spec_or_a_size():
    cases = [entry["case"] for entry in as_json("plan core --model llama3-70b")["cases"]]
    assert [case["seq"] for case in cases] == [512 << n for n in range(6)]
    assert {(c["heads"], c["head_dim"], c["causal"], c["batch"] * c["seq"]) for c in cases} == {
        (64, 128, True, 16384)
    }
    assert only_case("--sizes gpt2 --model llama3-70b") == only_case("--model llama3-70b --batch 4 --seq 1k")


def test_a_spec_names_models_beside_it_and_in_its_sizes(tmp_path):
    write(tmp_path / "mine", LLAMA)
    spec = tmp_path / "spec.yaml"
    spec.write_text("dtype: f16\nsizes: [{model: mine, seq: 64}, {model: llama3-70b, tp: 8, seq: 32}]")
    plan = as_json("plan", spec)
    assert [(line["model"], line["tp"]) for line in plan["models"]] == [("mine", 1), ("llama3-70b", 8)]
    assert {entry["case"]["dtype"] for entry in plan["cases"]} == {"f16"}
    assert only_case("--model llama3-70b", spec) == plan["cases"][1]["case"]
    spec.write_text("{model: [mine, qwen3-8b], dtype: f16, seq: 64}")
    assert len(as_json("plan", spec)["models"]) == 2
    assert only_case("--model flux.1", spec)["dtype"] == "f16"


@pytest.mark.parametrize(("tp", "heads"), [(1, (64, 8)), (4, (16, 2)), (8, (8, 1)), (32, (2, 1))])
def test_tp_divides_the_heads_and_repeats_kv_heads(tp, heads):
    case = only_case(f"--model llama3-70b --seq 1k --tp {tp}")
    assert (case["heads"], case["kv_heads"]) == heads


def test_a_tp_that_does_not_divide_drops_the_model():
    assert "does not divide its 40:8 heads" in refusal("plan --model llama4-scout --seq 1k --tp 5")
    done = attnbench("plan --model llama4-scout,llama3-8b --seq 1k --tp 16 --format json")
    assert "tp 16 drops llama4-scout" in done.stderr
    assert [line["model"] for line in json.loads(done.stdout)["models"]] == ["llama3-8b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--seq 1k --tp 2", "needs one"),
        ("--seq 1k --model lama3-8b", "did you mean 'llama3-8b'"),
        ("--seq 1k --model meta-llama/Meta-Llama-3-8B", "downloads nothing"),
        ("--seq 1k --model llama3-8b:vision", "no vision tower"),
        ("--seq 1k --model /dev/zero", "at most 16 MiB"),
        ("--random 3 --model llama3-8b", "--random"),
    ],
)
def test_a_bad_request_says_why(words, message):
    assert message in refusal(f"plan {words}")


@pytest.mark.parametrize(
    ("words", "elements"),
    [
        ("llama3-8b --seq 8k --batch 3", 32 * 3 * 8192 * 8 * 256),
        ("llama3-8b --seq 1 --seq-kv 8k --tp 16", 32 * 8192 * 256),
        ("gemma3-27b --seq 8k", (52 * 1024 + 10 * 8192) * 16 * 256),
        ("gemma3-27b --lengths 100+2k", (52 * 1124 + 10 * 2148) * 16 * 256),
        ("llama4-scout --seq 20k", (36 * 8192 + 12 * 20480) * 8 * 256),
        ("deepseek-v3 --seq 8k --tp 8", 61 * 8192 * 576),
        ("modernbert-base --seq 8k", 0),
    ],
)
def test_plan_gives_the_kv_cache_as_the_model_stores_it(words, elements):
    (line,) = as_json(f"plan --model {words}")["models"]
    assert line["kv_cache_bytes"] == 2 * elements


def test_layers_that_share_a_cache_add_nothing_to_it(tmp_path):
    folder = write(tmp_path, LLAMA | {"num_kv_shared_layers": 2})
    assert as_json("plan --seq 10 --model", folder)["models"][0]["kv_cache_bytes"] == 2 * 10 * 2 * 16


def test_equal_cases_run_once_and_count_for_every_model_and_kind():
    words = "plan --model llama3-8b,qwen3-8b,gemma2-27b --seq 1k --deterministic both"
    plan = as_json(words)
    assert [[kind["layers"] for kind in entry["models"]] for entry in plan["cases"]] == [[32, 36], [23, 23]]
    flops = [entry["flops"] for entry in plan["cases"]]
    assert [line["flops"] for line in plan["models"]] == [32 * flops[0], 36 * flops[0], 46 * flops[1]]
    records = csv.DictReader(attnbench(words, "--format", "csv").stdout.splitlines())
    assert [record["model"] for record in records] == [
        "llama3-8b x32, qwen3-8b x36",
        "gemma2-27b sliding x23 + full x23",
    ]
    assert model_lines(attnbench(words).stdout)[0][-2:] == ["128", "MiB"]


def test_lines_show_an_override_only_where_it_tells_them_apart():
    lines = model_lines(attnbench("plan --model gemma2-27b --seq 8k --window 128,256").stdout)
    assert [line[:4] for line in lines[:2]] == [
        ["gemma2-27b", "8192", "128", "46"],
        ["gemma2-27b", "8192", "256", "46"],
    ]


# Stored results


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    models = f"{write(root / 'gem', GEMMA)},{write(root / 'lam', LLAMA)}"
    words = f"{RUN} --model {models} --seq 64"
    return words, root / "all.json", attnbench(words, "-o", root / "all.json").stdout


def test_a_line_weighs_the_times_by_the_layers(measured, tmp_path):
    _, path, printed = measured
    file = load(path)
    validate(file)
    assert model_lines(printed) == model_lines(attnbench("report", path).stdout)
    assert "gem sliding x2" in printed

    for row in file["results"]:
        row["samples_ms"] = [(1 if row["case"]["window"] else 5) * (3 if row["impl"] == "naive" else 1)] * 5
    (tmp_path / "set.json").write_text(json.dumps(file))
    assert model_lines(attnbench("report", tmp_path / "set.json").stdout) == [
        ["gem", "64", "3", "21.0", "ms", "7.00", "ms", "3.00x"],
        ["lam", "64", "3", "45.0", "ms", "15.0", "ms", "3.00x"],
    ]
    assert "whole pass" in attnbench("report --format html", path).stdout


def test_a_kind_without_a_time_leaves_its_model_without_one(measured, tmp_path):
    file = load(measured[1])
    row = next(row for row in file["results"] if row["case"]["window"] and row["impl"] == "fused")
    row.update(status="wrong", reason="made so")
    (tmp_path / "wrong.json").write_text(json.dumps(file))
    gem, lam = model_lines(attnbench("report", tmp_path / "wrong.json").stdout)
    assert gem[-2:] == ["wrong", "-"] and lam[-1].endswith("x")


def test_slices_pick_models_and_never_sum_a_part_of_one(measured):
    path = measured[1]
    assert [line[0] for line in model_lines(attnbench("report --model LAM", path).stdout)] == ["lam"]
    assert [line[0] for line in model_lines(attnbench("report --window 0", path).stdout)] == ["lam", "Left"]
    assert "no row" in refusal("report --tp 2", path)
    assert "PASS" in attnbench("diff --allow-unclear --model gem", path, path).stdout


def test_shards_merge_to_whole_lines_but_not_across_models(measured, tmp_path):
    words, whole, _ = measured
    shards = [tmp_path / "1.json", tmp_path / "2.json", tmp_path / "other.json"]
    assert "Left out" in attnbench(words, "--shard", "1/2", "-o", shards[0]).stdout
    attnbench(words, "--shard", "2/2", "-o", shards[1])
    attnbench("merge", *shards[:2], "-o", tmp_path / "merged.json")
    stored = [[row["models"] for row in load(path)["results"]] for path in (whole, tmp_path / "merged.json")]
    assert stored[0] == stored[1]

    deeper = write(tmp_path / "lam", LLAMA | {"num_hidden_layers": 9})
    attnbench(words.replace(str(whole.with_name("lam")), str(deeper)), "--shard", "2/2", "-o", shards[2])
    assert "different case lists" in refusal("merge", shards[0], shards[2])


def test_a_run_does_not_overwrite_its_config(tmp_path):
    config = write(tmp_path, LLAMA) / "config.json"
    refusal(f"{RUN} --seq 8 --model {tmp_path}:text -o", config)
    assert load(config) == LLAMA


# Files


@pytest.mark.parametrize(
    ("folder", "argument"),
    [
        ("Tiny-1B", "Tiny-1B"),
        ("Tiny-1B", "Tiny-1B/"),
        ("Tiny-1B", "./Tiny-1B/config.json"),
        ("Tiny-1B/transformer", "Tiny-1B"),
        ("models--org--Tiny-1B/snapshots/12ab", "models--org--Tiny-1B/snapshots/12ab"),
        ("models--org--Tiny-1B/snapshots/12ab", "models--org--Tiny-1B"),
    ],
)
def test_a_model_has_the_name_of_its_folder(folder, argument, tmp_path):
    write(tmp_path / folder, LLAMA)
    (tmp_path / "models--org--Tiny-1B/refs").mkdir(parents=True)
    (tmp_path / "models--org--Tiny-1B/refs/main").write_text("12ab")
    assert as_json("plan --seq 8 --model", argument, cwd=tmp_path)["models"][0]["model"] == "Tiny-1B"


def test_two_folders_of_one_name_stay_apart(tmp_path):
    models = f"{write(tmp_path / 'a/final', LLAMA)},{write(tmp_path / 'b/final', GEMMA)}"
    assert [line["model"] for line in as_json("plan --seq 8 --model", models)["models"]] == [
        "final",
        "final#2",
    ]


def test_a_file_as_python_and_editors_save_it_reads_like_a_clean_one(tmp_path):
    odd = {
        "time_step_limit": [-math.inf, math.inf, math.nan],
        "id2label": {str(label): "NaN é" for label in range(100_000)},
        "num_attention_heads": 4.0,
        "head_dim": None,
        "text_config": None,
        "sliding_window": -1,
    }
    text = "// mine\n" + json.dumps(LLAMA | odd, indent=1)
    (tmp_path / "odd.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert only_case("--seq 8 --model", tmp_path / "odd.json") == only_case(
        "--seq 8 --model", write(tmp_path, LLAMA)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not UTF-8 JSON"),
        (b'{\n"a": 1,\n}', "line 3"),
        (json.dumps(LLAMA).encode("utf-16"), "not UTF-8 JSON"),
        (b"[" * 100_000 + b"]" * 100_000, "one object"),
        (b'{"a": 1e999}', "out of range"),
    ],
    ids=["empty", "comma", "utf-16", "deep", "huge"],
)
def test_a_broken_file_is_named(content, message, tmp_path):
    (tmp_path / "bad.json").write_bytes(content)
    error = refusal("plan --seq 8 --model", tmp_path / "bad.json")
    assert "bad.json" in error and message in error


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            UNKNOWN | {"hidden_size": 2560, "num_attention_heads": 32, "head_dim": 128},
            {"heads": 32, "head_dim": 128},
        ),
        (UNKNOWN | {"sliding_window": 4, "use_sliding_window": False}, {"window": 0}),
        (UNKNOWN | {"sliding_window": 4096, "max_position_embeddings": 4096}, {"window": 0}),
        (UNKNOWN | {"architectures": ["NewForMaskedLM"]}, {"causal": False}),
        (
            UNKNOWN | {"multi_query_attention": True, "multi_query_group_num": 2, "kv_channels": 24},
            {"kv_heads": 2, "head_dim": 24},
        ),
        (
            {"dim": 64, "n_layers": 2, "n_heads": 8, "n_kv_heads": 2},
            {"heads": 8, "kv_heads": 2, "head_dim": 8},
        ),
        ({"model_type": "gpt2", "n_embd": 1600, "n_head": 25}, {"heads": 25, "head_dim": 64, "causal": True}),
        ({"model_type": "falcon", "num_kv_heads": 71}, {"heads": 71, "kv_heads": 1}),
        (LLAMA | {"model_type": "falcon", "new_decoder_architecture": True}, {"kv_heads": 2}),
        (SHAPE | {"model_type": "dbrx", "attn_config": {"kv_n_heads": 2}}, {"kv_heads": 2}),
        (LLAMA | {"torch_dtype": "float32"}, {"dtype": "f32"}),
        ({"dtype": "torch.bfloat16", "text_config": LLAMA}, {"dtype": "bf16", "heads": 4}),
        (
            {"model_type": "gemma3", "text_config": {"hidden_size": 2560}},
            {"heads": 8, "kv_heads": 4, "head_dim": 256},
        ),
        ({"model_type": "siglip", "text_config": {}, "vision_config": SHAPE}, {"heads": 4, "causal": False}),
        (
            {
                "_class_name": "NewTransformer",
                "num_layers": 2,
                "num_attention_heads": 3,
                "attention_head_dim": 40,
            },
            {"head_dim": 40, "causal": False},
        ),
    ],
)
def test_spellings_old_and_new(keys, expected, tmp_path):
    case = only_case("--seq 64 --model", write(tmp_path, keys))
    assert {axis: case[axis] for axis in expected} == expected


def test_a_suffix_picks_a_tower(tmp_path):
    write(
        tmp_path,
        {
            "text_config": LLAMA,
            "vision_config": {"depth": 5, "embed_dim": 48, "hidden_size": 32, "num_heads": 2},
        },
    )
    assert "add :vision" in attnbench("plan --seq 8 --model", tmp_path).stderr
    layers, case = kinds(f"--seq 8 --model {tmp_path}:vision")["full"]
    assert (layers, case["heads"], case["head_dim"], case["causal"]) == (5, 2, 24, False)


@pytest.mark.parametrize(
    ("keys", "notice", "layers"),
    [
        (UNKNOWN, "'new' is unknown, so this assumes causal attention", 3),
        (
            UNKNOWN | {"layer_types": ["mamba", "attention", "mamba"], "mamba_expand": 2},
            "2 of its 3 layers",
            1,
        ),
        (LLAMA | {"model_type": "nemotron_h", "hybrid_override_pattern": "M*-"}, "2 of its 3 layers", 1),
        ({"model_type": "jamba"}, "28 of its 32 layers", 4),
        ({"model_type": "mllama"}, "cross-attention of 8 layers", 32),
        (LLAMA | {"sliding_window": 4}, "sliding_window is ignored", 3),
        (LLAMA | {"dtype": "float8_e4m3fn"}, "dtype 'float8_e4m3fn'", 3),
    ],
)
def test_what_is_assumed_or_left_out_gets_a_notice(keys, notice, layers, tmp_path):
    done = attnbench("plan --seq 8 --format json --model", write(tmp_path, keys))
    assert notice in done.stderr
    assert json.loads(done.stdout)["models"][0]["layers"] == layers


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (LLAMA | {"model_type": "falcon", "alibi": True}, "ALiBi"),
        (UNKNOWN | {"attn_config": {"alibi": True}}, "ALiBi"),
        (SHAPE | {"model_type": "bert", "position_embedding_type": "relative_key"}, "relative position bias"),
        (UNKNOWN | {"sliding_window": 4}, "which layers its sliding_window is for"),
        (UNKNOWN | {"attention_chunk_size": 4}, "which layers attention_chunk_size is for"),
        (UNKNOWN | {"layer_types": ["sliding_attention"] * 3}, "how far its sliding layers see"),
        (UNKNOWN | {"mamba_d_state": 16}, "'mamba_d_state'"),
        (UNKNOWN | {"swa_num_key_value_heads": 2}, "'swa_num_key_value_heads'"),
        (UNKNOWN | {"is_encoder_decoder": True}, "encoder-decoder"),
        (UNKNOWN | {"num_hidden_layers": None}, "no num_hidden_layers"),
        (LLAMA | {"layer_types": ["full_attention"]}, "3 layers, but gives the types of 1"),
        (LLAMA | {"layer_types": ["odd\x1b"] * 3}, r"'odd\x1b' layers"),
        (LLAMA | {"num_key_value_heads": 3}, "not a multiple"),
        (LLAMA | {"num_attention_heads": [2, 4]}, "num_attention_heads must be a whole number"),
        (LLAMA | {"num_hidden_layers": 10**9}, "too many"),
        ({}, "no num_attention_heads"),
    ],
)
def test_a_config_that_cannot_be_described_or_leaves_a_guess_is_refused(keys, reason, tmp_path):
    assert reason in refusal("plan --seq 8 --model", write(tmp_path, keys))
