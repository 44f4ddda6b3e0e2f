#!/usr/bin/env python3
"""Measures, on a GPU, how far attnbench's own timing and its CI gate can be trusted. Prints Markdown.

Needs `attnbench` on PATH, from a tree that holds the GPU tests (`scripts/test` builds them).
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SHORTEST_GATED_MS = 0.1
GATES = {"stored": [], "relative": ["--relative"]}
SUSTAINED_SHAPES = [
    "--seq 8k --head-dim 128 --causal false",
    "--seq 1k --head-dim 64 --causal true",
]


def helper(name: str) -> Path:
    program = shutil.which("attnbench")
    if program is None:
        sys.exit("attnbench is not on PATH")
    path = Path(program).resolve().parents[1] / "libexec" / name
    if not path.exists():
        sys.exit(f"{path} is missing: build the GPU tests")
    return path


def run(flags: str, *more: str) -> Json:
    command = ["attnbench", "run", "--format", "json", *flags.split(), *more]
    result: Json = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result


def rows_of(result: Json, impl: str) -> list[Json]:
    return [row for row in result["results"] if row["impl"] == impl]


def median_ms(row: Json) -> float:
    return float(row["ms"]["median"])


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def compared(label: str, first_ms: float, second_ms: float) -> list[str]:
    return [label, f"{first_ms:.4g}", f"{second_ms:.4g}", f"{second_ms / first_ms - 1:+.1%}"]


def order(_: argparse.Namespace) -> None:
    """A case must time the same as the first of a run and as the last."""
    first = run("--sizes vit,small,gpt2 --seconds 0.2")
    last = run("--sizes gpt2,small,vit --seconds 0.2")
    rows = [
        compared(f"`vit`, `{impl}`", median_ms(rows_of(first, impl)[0]), median_ms(rows_of(last, impl)[-1]))
        for impl in ("naive", "fused")
    ]
    print_table(["Case", "Run first, ms", "Run last, ms", "Change"], rows)


def cache(_: argparse.Namespace) -> None:
    """A flush must make the cache cold, and without one a neighbour must not."""
    decode = "--impls fused --heads 8 --seq 1 --seq-kv 4096 --head-dim 128 --flush-mib 0,auto --seconds 0.2"
    warm, cold = map(median_ms, rows_of(run(decode), "fused"))
    print_table(["Case", "Warm, ms", "Cold, ms", "Change"], [compared("decode, 4k keys", warm, cold)])
    alone, beside = (
        median_ms(rows_of(run(f"--sizes vit --no-flush --seconds 0.2 --impls {impls}"), "fused")[0])
        for impls in ("fused", "naive,fused")
    )
    print_table(
        ["Case", "Alone, ms", "Beside `naive`, ms", "Change"], [compared("`vit`, warm", alone, beside)]
    )


def sustained(_: argparse.Namespace) -> None:
    """The sustained regime must agree with a plain 5 s loop."""
    loop = helper("plain_loop")
    rows = []
    for shape in SUSTAINED_SHAPES:
        row = run(f"core --impls fused --baseline fused --regime sustained {shape}")["results"][0]
        loop_ms = float(
            subprocess.run([loop, json.dumps(row["case"])], check=True, stdout=subprocess.PIPE).stdout
        )
        rows.append(compared(f"`core {shape}`", loop_ms, median_ms(row)))
    print_table(["Case", "5 s loop, ms", "`sustained`, ms", "Change"], rows)


def gate_fails(old: Path, new: Path, *flags: str) -> bool:
    status = subprocess.run(
        ["attnbench", "diff", old, new, *flags], check=False, stdout=subprocess.DEVNULL
    ).returncode
    if status not in (0, 1):
        sys.exit(f"attnbench diff {old} {new} exited with {status}")
    return status == 1


def failing_pairs(olds: list[Path], news: list[Path], *flags: str) -> str:
    """Gates each run against every other one."""
    pairs = list(itertools.permutations(range(len(olds)), 2))
    return f"{sum(gate_fails(olds[old], news[new], *flags) for old, new in pairs)} of {len(pairs)}"


def gate_runs(options: argparse.Namespace) -> list[Json]:
    """Runs that hold `lags`, the test kernel that is `fused` plus a second kernel for 5% of its time."""
    if options.results:
        return [json.loads(path.read_text()) for path in options.results]
    plugin = f"lags={helper('libattnbench_test_misbehaving.so')}"
    flags = "models --impls naive,fused,lags" + (f" --samples {options.samples}" if options.samples else "")
    return [run(flags, "--plugin", plugin) for _ in range(options.runs)]


def save_as_fused(result: Json, impl: str, path: Path) -> Path:
    """Writes the file that a build would give whose `fused` is `impl`."""
    rows = rows_of(result, "naive") + [row | {"impl": "fused"} for row in rows_of(result, impl)]
    settings = result["settings"] | {"impls": ["naive", "fused"]}
    path.write_text(json.dumps(result | {"settings": settings, "results": rows}))
    return path


def gate(options: argparse.Namespace) -> None:
    """`diff` must pass equal builds and fail one that is 5% slower, always across separate runs."""
    results = gate_runs(options)
    with tempfile.TemporaryDirectory() as folder:
        healthy, slowed = (
            [
                save_as_fused(result, impl, Path(folder, f"{impl}-{n}.json"))
                for n, result in enumerate(results)
            ]
            for impl in ("fused", "lags")
        )
        for name, flags in GATES.items():
            print(f"False alarms, {name}: {failing_pairs(healthy, healthy, *flags)} pairs.\n")
        rows = []
        for index, row in enumerate(rows_of(results[0], "fused")):
            before, after = (
                statistics.median(median_ms(rows_of(result, impl)[index]) for result in results)
                for impl in ("fused", "lags")
            )
            if before > SHORTEST_GATED_MS:
                selection = ["--sizes", row["size"], "--impls", "fused"]
                caught = [failing_pairs(healthy, slowed, *selection, *flags) for flags in GATES.values()]
                rows.append([*compared(f"`{row['size']}`", before, after), *caught])
    print_table(["Case", "`fused`, ms", "Slowed, ms", "Change", *(f"Caught, {name}" for name in GATES)], rows)


EXPERIMENTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "order": order,
    "cache": cache,
    "sustained": sustained,
    "gate": gate,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=list(EXPERIMENTS))
    parser.add_argument("--runs", type=int, default=10, help="gate: how many runs [10]")
    parser.add_argument("--samples", type=int, help="gate: samples a case [what the default budget gives]")
    parser.add_argument(
        "--results", type=Path, nargs="+", metavar="FILE", help="gate: judge these stored runs instead"
    )
    options = parser.parse_args()
    if (len(options.results) if options.results else options.runs) < 2:
        parser.error("the gate needs at least two runs")
    for name in options.experiments:
        EXPERIMENTS[name](options)


if __name__ == "__main__":
    main()
