"""The native side: where its files are, and ctypes mirrors of include/attnbench/.

A test holds every offset and constant against the compiler's.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum, IntFlag
from pathlib import Path

PLUGIN_ABI_VERSION = 1
MASK_BLOCK = 128


def install_root() -> Path:
    """The folder that holds bin/ and lib/."""
    package = Path(__file__).absolute().parent
    if (package / "native").is_dir():  # a wheel
        return package / "native"
    if package.match("share/attnbench/python/attnbench"):  # a build tree or an installed tree
        return package.parents[3]
    raise ImportError(
        f"{package} has no native files: pip install the project, or put build/share/attnbench/python "
        "on PYTHONPATH"
    )


class Status(IntEnum):
    OK = 0
    UNSUPPORTED = 1
    OOM = 2
    ERROR = 3


class Dtype(IntEnum):
    F16 = 0
    BF16 = 1
    F32 = 2
    TF32 = 3
    E4M3 = 4


# The `torch` column of kernels/problem/dtype.hpp.
TORCH_DTYPES = {
    Dtype.F16: "float16",
    Dtype.BF16: "bfloat16",
    Dtype.F32: "float32",
    Dtype.TF32: "float32",
    Dtype.E4M3: "float8_e4m3fn",
}


class Align(IntEnum):
    BOTTOM_RIGHT = 0
    TOP_LEFT = 1


class DeviceKind(IntEnum):
    CUDA = 0
    CPU = 1


class Pass(IntEnum):
    FWD = 0
    BWD = 1
    FWD_BWD = 2


class Feature(IntFlag):
    CUDA = 1 << 0
    CPU = 1 << 1
    F16 = 1 << 2
    BF16 = 1 << 3
    F32 = 1 << 4
    TF32 = 1 << 5
    CAUSAL = 1 << 6
    WINDOW = 1 << 7
    UNEQUAL_LENGTHS = 1 << 8
    TOP_LEFT = 1 << 9
    GROUPED_HEADS = 1 << 10
    STRIDES = 1 << 11
    DETERMINISTIC = 1 << 12
    LENGTHS = 1 << 13
    BLOCK_MASK = 1 << 14
    MASK = 1 << 15
    DROPOUT = 1 << 16
    OWN_DROPOUT = 1 << 17
    SCALE = 1 << 18
    KV_LENGTHS = 1 << 19
    V_HEAD_DIM = 1 << 20
    SOFTCAP = 1 << 21
    SINKS = 1 << 22
    CHUNK = 1 << 23
    PAGES = 1 << 24
    MLA = 1 << 25
    E4M3 = 1 << 26
    KV_E4M3 = 1 << 27
    SCALAR_SCALES = 1 << 28


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("batch_stride", c_int64),
        ("head_stride", c_int64),
        ("token_stride", c_int64),
    )


class Pattern(Structure):
    _fields_ = (
        ("sequence_starts", c_void_p),
        ("sequences", c_int64),
        ("block_mask", c_void_p),
        ("mask", c_void_p),
        ("dropout", c_double),
        ("dropout_seed", c_uint64),
    )


class Paging(Structure):
    _fields_ = (
        ("page_size", c_int64),
        ("pages", c_int64),
        ("table", c_void_p),
        ("table_width", c_int64),
        ("table_stride", c_int64),
        ("lengths", c_void_p),
    )


class Scale(Structure):
    _fields_ = (("data", c_void_p), ("sequence_stride", c_int64), ("head_stride", c_int64))


class Options(Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        ("kv_sequence_starts", c_void_p),
        ("v_head_dim", c_int64),
        ("chunk", c_int64),
        ("softcap", c_double),
        ("sinks", c_void_p),
        ("d_sinks", c_void_p),
        ("kv_starts", c_void_p),
        ("kv_lengths", c_void_p),
        ("dropout_seed", c_void_p),
        ("d_lse", c_void_p),
        ("paging", Paging),
        ("mla", c_int64),
        ("kv_dtype", c_int64),
        ("q_scale", Scale),
        ("k_scale", Scale),
        ("v_scale", Scale),
    )


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


# What both attnbench_params and attnbench_problem start with, after their size.
SHARED_FIELDS = (
    *_fields(c_int64, "batch heads kv_heads seq seq_kv head_dim window"),
    *_fields(c_int32, "dtype causal causal_align deterministic"),
)


class Params(Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        *SHARED_FIELDS,
        ("scale", c_double),
        ("variant", c_char_p),
        *_fields(Tensor, "q k v o"),
        ("lse", c_void_p),
        *_fields(Tensor, "d_o d_q d_k d_v"),
        ("pattern", Pattern),
        ("options", POINTER(Options)),
    )


class Plan(Structure):
    _fields_ = (("struct_bytes", c_size_t), ("workspace_bytes", c_size_t), ("variant", c_char * 64))


class Problem(Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        *SHARED_FIELDS,
        *_fields(c_int32, "pass layout"),
        ("scale", c_double),
        *_fields(Tensor, "q k v o d_o d_q d_k d_v"),
        ("pattern", Pattern),
        ("longest_sequence", c_int64),
        ("options", POINTER(Options)),
        ("longest_kv_sequence", c_int64),
    )


class Knob(Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Call(Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        ("user", c_void_p),
        *_fields(c_int32, "device_kind device_index"),
        ("stream", c_void_p),
        ("problem", POINTER(Problem)),
        *_fields(c_void_p, "saved scratch"),
        ("name", c_char_p),
        ("state", c_void_p),
        *_fields(c_size_t, "saved_bytes scratch_bytes own_bytes"),
        ("variant", c_char * 64),
        ("message", c_char * 4096),
        ("knobs", POINTER(Knob)),
        ("knob_count", c_size_t),
        ("writes_in_place", c_int64),
    )


Callback = CFUNCTYPE(c_int, POINTER(Call))


class Plugin(Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        ("abi_version", c_uint32),
        ("materialised", c_int32),
        ("features", c_uint64),
        *_fields(c_char_p, "name version"),
        ("user", c_void_p),
        *_fields(Callback, "plan prepare forward backward collect release deliver"),
        ("knobs", c_char_p),
    )
