#!/usr/bin/env python3
"""Prints attnbench's time for one kernel beside CUPTI's and triton.testing.do_bench's, as Markdown.

With --breakdown it holds the kernel times of `run --breakdown` against PyTorch's profiler instead, and exits
1 if any differs by more than 1 µs and 2%.

Needs a GPU, PyTorch, Triton, and attnbench's command and module.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from triton.testing import do_bench

import attnbench

HEADS = 16
HEAD_DIM = 128
SAMPLES = 50
LENGTHS = [256, 1024, 4096, 8192, 16384, 28672]
BREAKDOWN_LENGTHS = [16, 256, 1024, 4096, 8192, 23040]  # from microseconds to milliseconds
LAST_LENGTH = 3
MAIN_KERNELS = {"fused": "forward_kernel", "torch-cudnn": "sdpa"}  # part of the name


def torch_cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)


FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {"fused": attnbench.attention, "torch-cudnn": torch_cudnn}


def attnbench_rows(impl: str, lengths: list[int], *flags: str) -> dict[int, dict[str, Any]]:
    words = f"--impls {impl} --seq {','.join(map(str, lengths))} --heads {HEADS} --head-dim {HEAD_DIM}"
    words += f" --dtypes bf16 --samples {SAMPLES} --format json"
    done = subprocess.run(["attnbench", "run", *words.split(), *flags], check=True, stdout=subprocess.PIPE)
    return {row["case"]["seq"]: row for row in json.loads(done.stdout)["results"]}


def make_launch(impl: str, seq: int) -> Callable[[], object]:
    q, k, v = torch.randn(3, 1, seq, HEADS, HEAD_DIM, dtype=torch.bfloat16, device="cuda").transpose(2, 3)
    return functools.partial(FUNCTIONS[impl], q, k, v)


def cupti_ms(launch: Callable[[], object]) -> float:
    """The median time that a launch's kernels run, each launch after a flush like attnbench's."""
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    zeroed, read = torch.zeros(2, 2 * l2_bytes, dtype=torch.uint8, device="cuda")
    marker = torch.empty(1, dtype=torch.int16, device="cuda")
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(SAMPLES):
            zeroed.fill_(0)
            read.max()
            marker.fill_(0)
            launch()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.events() or [] if event.device_type.name == "CUDA"]
    samples_us: list[float] = []
    in_launch = False
    for kernel in sorted(kernels, key=lambda event: event.time_range.start):
        if "FillFunctor<unsigned char>" in kernel.name:
            in_launch = False
        elif "FillFunctor<short>" in kernel.name:
            in_launch = True
            samples_us.append(0.0)
        elif in_launch:
            samples_us[-1] += kernel.time_range.elapsed_us()
    return statistics.median(samples_us) / 1000


def compare_timers(impl: str, lengths: list[int]) -> None:
    rows = attnbench_rows(impl, lengths)
    launches = {seq: make_launch(impl, seq) for seq in lengths}
    # Before the profiler has attached, which slows every later launch on the host.
    triton_ms = {seq: do_bench(launch, return_mode="median") for seq, launch in launches.items()}

    print("| seq | attnbench (µs) | CUPTI (µs) | do_bench (µs) |\n|---|---|---|---|")
    for seq, launch in launches.items():
        times_ms = rows[seq]["ms"]["median"], cupti_ms(launch), triton_ms[seq]
        print(f"| {seq} | " + " | ".join(f"{1000 * ms:.1f}" for ms in times_ms) + " |", flush=True)


_profiler = profile(activities=[ProfilerActivity.CUDA])
_lengths_called: list[int] = []


def profiled(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """A plug-in that has PyTorch's profiler watch attnbench's own launches, until the case LAST_LENGTH."""
    impl, path = os.environ["COMPARED_IMPL"], Path(os.environ["PROFILER_TIMES"])
    if not _lengths_called:
        _profiler.start()
    if q.size(2) == LAST_LENGTH and not path.exists():
        _profiler.stop()
        kernels = [
            event.time_range
            for event in _profiler.events() or []
            if event.device_type.name == "CUDA" and MAIN_KERNELS[impl] in event.name
        ]
        times_us = [kernel.elapsed_us() for kernel in sorted(kernels, key=lambda kernel: kernel.start)]
        path.write_text(json.dumps([*zip(_lengths_called, times_us, strict=True)]))
    _lengths_called.append(q.size(2))
    return FUNCTIONS[impl](q, k, v)


def profiler_us(impl: str, lengths: list[int]) -> dict[int, float]:
    """The main kernel's median time, behind the same hold and flush as under --breakdown."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "times.json")
        os.environ |= {"COMPARED_IMPL": impl, "PROFILER_TIMES": str(path)}
        attnbench_rows("profiled", [*lengths, LAST_LENGTH], f"--plugin=profiled={__file__}:profiled")
        times = json.loads(path.read_text())
    return {seq: statistics.median(us for length, us in times if length == seq) for seq in lengths}


def breakdown_agrees(impl: str, lengths: list[int]) -> bool:
    rows = attnbench_rows(impl, lengths, "--breakdown")
    if not all("kernels" in row for row in rows.values()):
        sys.exit("--breakdown listed no kernels")
    print("| seq | timed call (µs) | --breakdown (µs) | profiler (µs) | within 1 µs or 2% |")
    print("|---|---|---|---|---|")
    verdicts = []
    for seq, theirs in profiler_us(impl, lengths).items():
        (ours,) = (
            1000 * one["median_ms"] for one in rows[seq]["kernels"] if MAIN_KERNELS[impl] in one["name"]
        )
        verdicts.append(abs(ours - theirs) <= max(1, 0.02 * theirs))
        times = " | ".join(f"{us:.1f}" for us in (1000 * rows[seq]["ms"]["median"], ours, theirs))
        print(f"| {seq} | {times} | {'yes' if verdicts[-1] else 'no'} |", flush=True)
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impl", choices=FUNCTIONS, default="fused")
    parser.add_argument("--seq", type=int, nargs="+")
    parser.add_argument("--breakdown", action="store_true")
    arguments = parser.parse_args()

    print(f"{torch.cuda.get_device_name()}, {arguments.impl}, bf16, {HEADS} heads, head_dim {HEAD_DIM}\n")
    if not arguments.breakdown:
        compare_timers(arguments.impl, arguments.seq or LENGTHS)
    elif not breakdown_agrees(arguments.impl, arguments.seq or BREAKDOWN_LENGTHS):
        sys.exit(1)


if __name__ == "__main__":
    main()
