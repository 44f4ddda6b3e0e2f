#!/usr/bin/env python3
"""Prints the step times of Transformers models with attn_implementation="attnbench" and "sdpa", as Markdown.

The models have their real widths, four layers and random weights, in bf16. Needs a GPU and Transformers 5.
"""

import argparse
import copy
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import attnbench

TOKENS = 16384
LEAST_ROUNDS = 7
LEAST_SECONDS = 3
NEW_TOKENS = 33
LLAMA = {
    "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
    "vocab_size": 128256, "max_position_embeddings": 8192, "eos_token_id": None, "pad_token_id": 0,
}  # fmt: skip
GEMMA = {
    "hidden_size": 2560, "intermediate_size": 10240, "sliding_window": 1024,
    "layer_types": [*["sliding_attention"] * 3, "full_attention"],
}  # fmt: skip
# The type, what differs from its default config, the tokens in a row, and the kinds of batch.
MODELS: dict[str, tuple[str, dict[str, Any], int, list[str]]] = {
    "Llama 3 8B": ("llama", LLAMA, 8192, ["plain", "padded", "packed"]),
    "Gemma 3 4B": ("gemma3_text", GEMMA, 8192, ["plain", "padded", "packed"]),
    "ModernBERT base": ("modernbert", {}, 1024, ["plain", "padded"]),
    "ViT-B/16": ("vit", {}, 197, ["plain"]),
}

Inputs = dict[str, Any]


def make_pair(kind: Any, model_type: str, keys: dict[str, Any]) -> list[Any]:
    config = transformers.AutoConfig.for_model(model_type, num_hidden_layers=4, **keys)
    with torch.device("cuda"):
        sdpa = kind.from_config(config, attn_implementation="sdpa", dtype=torch.bfloat16)
    ours = copy.deepcopy(sdpa)
    ours.set_attn_implementation("attnbench")
    return [sdpa, ours]


def packed_positions(seq: int) -> list[int]:
    positions: list[int] = []
    while len(positions) < seq:
        positions += range(random.randint(256, 4096))
    return positions[:seq]


def make_batch(model_type: str, seq: int, kind: str) -> Inputs:
    rows = TOKENS // seq
    if model_type == "vit":
        return {"pixel_values": torch.randn(rows, 3, 224, 224, dtype=torch.bfloat16, device="cuda")}
    inputs: Inputs = {"input_ids": torch.randint(3, 1000, (rows, seq), device="cuda"), "use_cache": False}
    if kind == "padded":
        lengths = torch.linspace(seq, seq // 2, rows, device="cuda")
        inputs["attention_mask"] = (torch.arange(seq, device="cuda") < lengths[:, None]).long()
    if kind == "packed":
        inputs["position_ids"] = torch.tensor([packed_positions(seq) for _ in range(rows)], device="cuda")
    return inputs


def elapsed_ms(function: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    function(*arguments, **keywords)
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def print_row(label: str, pair: list[Any], step_ms: Callable[[Any, Inputs], float], inputs: Inputs) -> None:
    """The two take turns, after two rounds of warm-up."""
    for model in pair * 2:
        step_ms(model, inputs)
    rounds: list[list[float]] = []
    start = time.perf_counter()
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() - start < LEAST_SECONDS:
        rounds.append([step_ms(model, inputs) for model in pair])
    sdpa, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {label} | {sdpa:.3g} | {ours:.3g} | {sdpa / ours:.2f} |", flush=True)


def training_step_ms(model: Any, inputs: Inputs) -> float:
    model.zero_grad()
    return elapsed_ms(lambda: model(**inputs).last_hidden_state.square().mean().backward())


def decoding_step_ms(model: Any, inputs: Inputs) -> float:
    """The time of the prompt and its first token is taken out."""
    whole, prompt = (elapsed_ms(model.generate, **inputs, max_new_tokens=count) for count in (NEW_TOKENS, 1))
    return (whole - prompt) / (NEW_TOKENS - 1)


def compare_training() -> None:
    for name, (model_type, keys, seq, kinds) in MODELS.items():
        pair = make_pair(transformers.AutoModel, model_type, keys)
        for kind in kinds:
            print_row(f"{name}, {kind}", pair, training_step_ms, make_batch(model_type, seq, kind))


def compare_decoding(compiled: bool) -> None:
    inputs = make_batch("llama", 2048, "padded")
    del inputs["use_cache"]
    inputs["attention_mask"] = inputs["attention_mask"].flip(1)
    inputs |= {"cache_implementation": "static", "disable_compile": not compiled, "do_sample": False}
    pair = [model.eval() for model in make_pair(transformers.AutoModelForCausalLM, "llama", LLAMA)]
    print_row(
        f"Llama 3 8B, `generate`, {'compiled' if compiled else 'eager'}", pair, decoding_step_ms, inputs
    )


STEPS: dict[str, Callable[[], None]] = {
    "train": compare_training,
    "generate": lambda: compare_decoding(compiled=False),
    "generate-compiled": lambda: compare_decoding(compiled=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", choices=list(STEPS))
    steps = parser.parse_args().steps
    random.seed(0)
    attnbench.transformers.register()
    print("| Step | `sdpa`, ms | `attnbench`, ms | Speed-up |\n|---|---|---|---|")
    for step in steps:
        STEPS[step]()


if __name__ == "__main__":
    main()
