"""judge_races.py LIBRARY LOG: fails on every racecheck report but those known to be false.

LOG is what `compute-sanitizer --tool racecheck --demangle no` wrote, and LIBRARY holds the kernels. A report
gives only offsets, which move with every build, so cuobjdump turns them into instructions. docs/kernels.md
says what orders the accesses of each false report.
"""

import functools
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_ACCESS = re.compile(
    r"(?P<opens>Race reported between|and) (?P<kind>Read|Write) access at (?P<kernel>\S+)\+0x(?P<offset>\w+)"
)
_NO_FINDING = re.compile(r"(=+ *(COMPUTE-SANITIZER|RACECHECK SUMMARY.*)?)?")
_INSTRUCTION = re.compile(r"/\*(?P<offset>[0-9a-f]+)\*/\s+(?:@\S+ )?(?P<opcode>[A-Z][\w.]*)")


@dataclass(frozen=True)
class FalseReport:
    kernel: str  # searched for in the mangled name
    accesses: str  # matches all of a pair, such as "Read LDS.64, Write UBLKCP.S.G"
    having: str | None = None  # an instruction that the kernel must contain


FALSE_REPORTS = [
    # Only lane 0 releases a stage of row statistics, and racecheck misses that its warp is in step with it.
    FalseReport(r"sm90.*variant_backward_d\d+_(dq)?dkdv", r"Read LDS\.128, Write UBLKCP\.S\.G"),
    # The same, where one warpgroup hands P to the other.
    FalseReport(r"sm90.*variant_backward_d(192|256)_dkdv", r"Read LDS\.128, Write STS\.128"),
    # The same, where the scoring warpgroup hands its rows' factors to the other two.
    FalseReport(r"3mla.*variant_decode_d576", r"Read LDS\.64, Write STS\.64"),
    # The same, where producer warps hand each token's scales and keys to the FP8 kernel's consumers.
    FalseReport(r"3fp8.*variant_forward", r"Read LDS(\.64)?, Write STS\.128"),
    # The warps that leave their part of a tile of few rows, and only arrive at the barrier before its merge.
    FalseReport(r"sm90.*variant_serving_d(64|128)_serving_e4m3", r"Read LDS(\.64|\.128), Write STS\1"),
    # Once a warp has passed a bar.arrive, racecheck no longer sees it in __syncthreads.
    FalseReport(r"sm80.*variant_backward_d\d+_dqdkdv", r"Read LDS.*, Write (STS|LDGSTS).*", having="BAR.ARV"),
]


@functools.cache
def opcodes(library: str, kernel: str) -> dict[int, str]:
    """By offset; empty for a kernel that the library does not hold."""
    command = ["cuobjdump", "--dump-sass", "--function", kernel, library]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return {int(match["offset"], 16): match["opcode"] for match in _INSTRUCTION.finditer(listing)}


def findings(library: str, log: str) -> Iterator[tuple[str, bool]]:
    """Each pair of accesses, and each other message, with whether it is known to be false."""
    first = ""
    for line in log.splitlines():
        match = _ACCESS.search(line)
        if match is None:
            if not _NO_FINDING.fullmatch(line):
                yield line, False
            continue
        kernel = match["kernel"]
        code = opcodes(library, kernel)
        access = f"{match['kind']} {code.get(int(match['offset'], 16), 'at 0x' + match['offset'])}"
        if match["opens"] != "and":
            first = access
            continue
        pair = ", ".join(sorted([first, access]))
        is_false = any(
            re.search(known.kernel, kernel)
            and re.fullmatch(known.accesses, pair)
            and known.having in (None, *code.values())
            for known in FALSE_REPORTS
        )
        yield f"{pair} in {kernel}", is_false


def main(library: str, log: str) -> int:
    found = Counter(findings(library, Path(log).read_text()))
    for (text, is_false), count in found.items():
        print(f"racecheck: {'known to be false' if is_false else 'FAULT'}: {text} ({count} times)")
    return 0 if all(is_false for _, is_false in found) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
