"""The ctypes mirrors agree with the C headers."""

import ctypes
import os
import subprocess
from pathlib import Path

from attnbench import _abi

INCLUDE = Path(__file__).parents[2] / "include"


def claims():
    for struct in _abi.Tensor, _abi.Pattern, _abi.Params, _abi.Plan, _abi.Problem, _abi.Call, _abi.Plugin:
        name = f"attnbench_{struct.__name__.lower()}"
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, _ in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"sizeof({name}::{field}) == {getattr(struct, field).size}"
    for enum in _abi.Status, _abi.Dtype, _abi.Align, _abi.DeviceKind, _abi.Pass:
        yield from (f"ATTNBENCH_{member.name} == {member.value}" for member in enum)
    yield from (f"ATTNBENCH_FEATURE_{member.name} == {member.value}" for member in _abi.Feature)
    yield f"ATTNBENCH_MASK_BLOCK == {_abi.MASK_BLOCK}"
    yield f"ATTNBENCH_PLUGIN_ABI_VERSION == {_abi.PLUGIN_ABI_VERSION}"


def test_every_offset_size_and_constant_matches_the_headers():
    source = '#include "attnbench/attention.h"\n#include "attnbench/plugin.h"\n'
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims())
    compiler = [os.environ.get("CXX", "c++"), "-fsyntax-only", f"-I{INCLUDE}", "-xc++", "-"]
    done = subprocess.run(compiler, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
