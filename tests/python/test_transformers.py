"""Models with attn_implementation="attnbench" against the same weights under SDPA."""

import copy
import itertools

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import oracle

import attnbench
from attnbench import _library

LIMIT = 1e-4  # in float32, after two layers
SEQ = 40
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {**SMALL, "vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.1}
LOCAL_FIRST = ["sliding_attention", "full_attention"]
MODELS = {
    "llama": ("AutoModelForCausalLM", DECODER),
    "gemma3_text": ("AutoModelForCausalLM", {**DECODER, "sliding_window": 9, "layer_types": LOCAL_FIRST}),
    "llama4_text": (
        "AutoModelForCausalLM",
        {
            **DECODER,
            "attention_chunk_size": 7,
            "no_rope_layers": [1, 0],
            "moe_layers": [],
            "intermediate_size_mlp": 96,
        },
    ),
    "gemma2": (
        "AutoModelForCausalLM",
        {**DECODER, "sliding_window": 9, "query_pre_attn_scalar": 1, "attn_logit_softcapping": 2.0},
    ),
    "gpt_oss": (
        "AutoModelForCausalLM",
        {**DECODER, "sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 2},
    ),
    "deepseek_v3": (
        "AutoModelForCausalLM",
        {
            **TEXT,
            "num_key_value_heads": 4,
            "q_lora_rank": 16,
            "kv_lora_rank": 16,
            "qk_nope_head_dim": 16,
            "qk_rope_head_dim": 8,
            "v_head_dim": 16,
            "initializer_range": 0.1,
        },
    ),
    "modernbert": (
        "AutoModelForMaskedLM",
        {**TEXT, "local_attention": 12, "cls_token_id": 1, "sep_token_id": 2, "initializer_range": 0.1},
    ),
    "vit": ("AutoModelForImageClassification", {**SMALL, "image_size": 32, "patch_size": 8}),
}


@pytest.fixture
def make(kernel_device):
    def pair(name):
        attnbench.transformers.register()
        kind, keys = MODELS[name]
        config = transformers.AutoConfig.for_model(name, **keys)
        theirs = "eager" if name in ("gemma2", "gpt_oss") else "sdpa"  # which has no softcap and no sinks
        sdpa = getattr(transformers, kind).from_config(config, attn_implementation=theirs).to(kernel_device)
        ours = copy.deepcopy(sdpa)
        ours.set_attn_implementation("attnbench")
        assert ours.config._attn_implementation == "attnbench"
        return ours, sdpa

    return pair


def batch_of(kind, device):
    """The inputs, and which tokens count."""
    positions = torch.arange(SEQ, device=device).expand(3, -1)
    lengths = torch.tensor([[SEQ], [1], [23]], device=device)
    inputs = {"input_ids": torch.randint(3, 100, (3, SEQ), device=device)}
    real = {"right": positions < lengths, "left": positions >= SEQ - lengths}.get(kind, positions >= 0)
    if kind == "packed":
        inputs |= {"position_ids": positions % lengths.clamp(min=6), "use_cache": False}
    elif kind != "plain":
        inputs["attention_mask"] = real.long()
    return inputs, real


def assert_same_step(ours, sdpa, inputs, real=slice(None), sdpa_inputs=None):
    logits, expected = ours(**inputs).logits[real], sdpa(**(sdpa_inputs or inputs)).logits[real]
    assert oracle.relative_error(logits.flatten(), expected.double().flatten()) < LIMIT
    weights = torch.randn_like(expected)
    gradients = [
        torch.cat(
            [one.flatten() for one in torch.autograd.grad(out, [*model.parameters()], weights.view_as(out))]
        )
        for out, model in ((logits, ours), (expected, sdpa))
    ]
    assert oracle.relative_error(gradients[0], gradients[1].double()) < LIMIT


@pytest.mark.parametrize("name", [name for name in MODELS if name != "vit"])
def test_logits_and_gradients_match(make, kernel_device, name):
    ours, sdpa = make(name)
    for kind in "plain", "unpadded", "right", "left", "packed":
        assert_same_step(ours, sdpa, *batch_of(kind, kernel_device))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("llama", "plain"), ("gemma3_text", "packed"), ("llama", "left"), ("modernbert", "right")],
)
def test_they_match_in_one_graph(make, kernel_device, name, kind):
    ours, sdpa = make(name)
    assert_same_step(
        torch.compile(ours, fullgraph=True, backend="aot_eager"), sdpa, *batch_of(kind, kernel_device)
    )


def test_a_vision_model_matches(make, kernel_device):
    ours, sdpa = make("vit")
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32, device=kernel_device)}
    with torch.backends.cudnn.flags(allow_tf32=False):
        for model in ours, torch.compile(ours, fullgraph=True, backend="aot_eager"):
            assert_same_step(model, sdpa, inputs)


@pytest.mark.parametrize("name", ["llama", "modernbert"])
def test_cu_seq_lens_cut_a_row_into_sequences(make, kernel_device, name):
    ids = torch.randint(3, 100, (2, 20), device=kernel_device)
    offsets = torch.tensor([0, 20, 40], device=kernel_device)
    positions = torch.arange(20, device=kernel_device).repeat(1, 2)
    flat = {
        "input_ids": ids.view(1, -1),
        "position_ids": positions,
        "cu_seq_lens_q": offsets,
        "cu_seq_lens_k": offsets,
    }
    for more in {}, {"use_cache": False}:  # which has Llama's mask follow the positions
        assert_same_step(*make(name), flat | more, sdpa_inputs={"input_ids": ids})


def test_cu_seq_lens_must_span_every_token(make, kernel_device):
    ours, sdpa = make("llama")
    inputs, real = batch_of("left", kernel_device)
    offsets = torch.arange(4, device=kernel_device) * SEQ
    given = inputs | {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    for model in ours, torch.compile(ours, fullgraph=True, backend="aot_eager"):
        assert_same_step(model, sdpa, given, real, sdpa_inputs=inputs)
    offsets[1:] = real.sum(1).cumsum(0)
    with pytest.raises(attnbench.Unsupported, match="span all the tokens"):
        ours(**given)


@pytest.mark.parametrize(
    ("name", "cache"),
    [*itertools.product(["llama", "gemma3_text"], ["dynamic", "static"]), ("llama4_text", "dynamic")],
)
def test_generate_gives_the_same_logits(make, kernel_device, name, cache):
    ours, sdpa = make(name)
    settings = {
        "max_new_tokens": 10,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    for kind in "unpadded", "left":
        inputs = batch_of(kind, kernel_device)[0]
        logits, expected = (
            torch.stack(
                model.generate(**inputs, **settings, cache_implementation=cache, disable_compile=True).logits
            )
            for model in (ours, sdpa)
        )
        assert oracle.relative_error(logits, expected.double()) < LIMIT


@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
def test_a_step_with_left_padding_reads_a_static_cache_in_place(make, kernel_device, monkeypatch, name):
    ours, _ = make(name)
    addresses = []
    enqueue = _library._enqueue

    def spy(backward, params, *rest):
        addresses.append((params.k.data, params.v.data))
        enqueue(backward, params, *rest)

    monkeypatch.setattr(_library, "_enqueue", spy)
    inputs = {key: value[:, -5:] for key, value in batch_of("left", kernel_device)[0].items()}
    cache = transformers.StaticCache(ours.config, max_cache_len=20)
    ours.generate(**inputs, max_new_tokens=3, past_key_values=cache, disable_compile=True)
    assert addresses == [(layer.keys.data_ptr(), layer.values.data_ptr()) for layer in cache.layers] * 3


def test_a_compiled_step_takes_the_mask_that_generate_made(make, kernel_device):
    ours, sdpa = make("llama")
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager")
    inputs = batch_of("left", kernel_device)[0]
    settings = {
        "max_new_tokens": 4,
        "do_sample": False,
        "cache_implementation": "static",
        "disable_compile": True,
    }
    assert torch.equal(ours.generate(**inputs, **settings), sdpa.generate(**inputs, **settings))


def test_a_mask_of_the_callers_own_is_honoured_or_refused(make, kernel_device):
    ours, sdpa = make("llama")
    inputs = batch_of("plain", kernel_device)[0]
    mask = (torch.rand(3, 1, SEQ, SEQ, device=kernel_device) < 0.5) | torch.eye(
        SEQ, dtype=bool, device=kernel_device
    )
    assert_same_step(ours, sdpa, inputs | {"attention_mask": mask[:1]})
    with pytest.raises(attnbench.Unsupported, match="mask of your own"):
        ours(**inputs, attention_mask=mask)


def test_what_it_cannot_honour_raises(make, kernel_device):
    ours, _ = make("llama")
    inputs, real = batch_of("unpadded", kernel_device)
    inputs["attention_mask"][1, 5] = 0
    with pytest.raises(attnbench.Unsupported, match="two ends of a row"):
        ours(**inputs)
    with pytest.raises(attnbench.Unsupported, match="not this mask"):
        transformers.masking_utils.create_causal_mask(
            ours.config,
            real[..., None].float(),
            None,
            None,
            or_mask_function=lambda batch, head, q, kv: kv == 30,
        )
