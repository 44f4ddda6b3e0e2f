"""scripts/judge_races.py, on racecheck's wording and a stand-in for cuobjdump."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/judge_races.py"
CUOBJDUMP = """#!/bin/sh
case $3 in *paired) echo '  /*0500*/  BAR.ARV R2, 0x40 ;  /* 0x000100020000731d */' ;; esac
echo '  /*0100*/       UBLKCP.S.G [UR16], [UR24], UR15 ;  /* 0x00000010180073ba */'
echo '  /*0200*/  @!P0 LDS.64 R4, [R2] ;                  /* 0x0000000002047984 */'
echo '  /*0300*/       LDS.128 R4, [R2] ;                 /* 0x0000000002047984 */'
echo '  /*0400*/       STS.128 [R2], R4 ;                 /* 0x0000000402007388 */'
echo '  /*0600*/       STS.64 [R2], R4 ;                  /* 0x0000000402007388 */'
"""
BULK_COPY, READ_64, READ_128, WRITE_128 = "Write 100", "Read 200", "Read 300", "Write 400"
WRITE_64 = "Write 600"


def race(family, variant, *accesses):
    kernel = f"_ZN9attnbench7kernels{len(family)}{family}6kernelI31variant_{variant}"
    first, *others = [f"{kind} access at {kernel}+0x{offset}" for kind, offset in map(str.split, accesses)]
    return [f"Error: Race reported between {first}", *(f"    and {one} [8 hazards]" for one in others), ""]


@pytest.mark.parametrize(
    ("lines", "faults"),
    [
        ([], 0),
        (race("sm90", "backward_d128_dqdkdv_1192", BULK_COPY, READ_128, READ_128), 0),
        (race("sm90", "backward_d128_dkdv_1192", READ_128, BULK_COPY), 0),
        (race("sm90", "backward_d128_dkdv_1192", BULK_COPY, READ_64, READ_128), 1),
        (race("sm90", "backward_d128_dq_1192", BULK_COPY, READ_128), 1),
        (race("sm90", "forward_d128_decode_1192", BULK_COPY, READ_128), 1),
        (race("sm90", "backward_d256_dkdv_1192", WRITE_128, READ_128), 0),
        (race("sm90", "backward_d256_dkdv_1192", WRITE_128, WRITE_128), 1),
        (race("sm90", "backward_d128_dkdv_1192", WRITE_128, READ_128), 1),
        (race("sm90", "backward_d128_dkdv_1192", BULK_COPY, "Read 999"), 1),
        (race("mla", "decode_d576_mla_3b54", WRITE_64, READ_64), 0),
        (race("mla", "decode_d576_mla_3b54", WRITE_128, READ_128), 1),
        (race("sm90", "serving_d128_serving_e4m3_225d", WRITE_128, READ_128), 0),
        (race("sm90", "serving_d128_serving_e4m3_225d", WRITE_128, READ_64), 1),
        (race("fp8", "decode_d128_decode16_e4m3_533c", WRITE_64, READ_128), 1),
        (race("sm90", "serving_d128_serving_3b54", WRITE_64, READ_64), 1),
        (race("fp8", "forward_d128_fp8_4716", WRITE_128, READ_64), 0),
        (race("fp8", "forward_d128_fp8_4716", WRITE_128, READ_128), 1),
        (race("sm80", "backward_d128_dqdkdv_paired", WRITE_128, READ_128), 0),
        (race("sm80", "backward_d128_dqdkdv_paired", WRITE_128, WRITE_128), 1),
        (race("sm80", "backward_d64_dqdkdv_1192", WRITE_128, READ_128), 1),
        (["Warning: Maximum number of hazards reached."], 1),
        (["Error: Race reported between Write access at 0x10 in another wording"], 1),
    ],
)
def test_only_the_known_pairs_in_the_known_kernels_pass(tmp_path, lines, faults):
    (tmp_path / "cuobjdump").write_text(CUOBJDUMP)
    (tmp_path / "cuobjdump").chmod(0o755)
    lines = ["COMPUTE-SANITIZER", *lines, "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)"]
    (tmp_path / "log").write_text("".join(f"========= {line}\n" for line in lines))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, SCRIPT, "libattnbench.so", tmp_path / "log"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("FAULT"), done.stderr) == (min(faults, 1), faults, "")
