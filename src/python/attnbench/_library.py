"""Calls libattnbench's kernels on PyTorch tensors, as cheaply as Python can."""

import ctypes
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnbench import Unsupported, _abi
from attnbench._problem import DTYPES, FP8, FP8_OUTPUT, MAX_HEAD_DIM

ABI_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in DTYPES.items() if dtype != _abi.Dtype.TF32}
_ALIGNMENT_BYTES = 16
_TENSORS = "q", "k", "v", "o", "d_o", "d_q", "d_k", "d_v"


class Options(NamedTuple):
    causal: bool
    top_left: bool
    window: int  # 0 is no limit, as for the next two
    chunk: int
    softcap: float
    scale: float
    dropout: float
    variant: str  # empty for the automatic choice


class Extras(NamedTuple):
    """The tensors beside q, k and v. Only the sinks have a gradient."""

    sinks: Tensor | None = None
    mask: Tensor | None = None
    block_mask: Tensor | None = None
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    kv_starts: Tensor | None = None
    kv_lengths: Tensor | None = None
    seed: Tensor | None = None  # dropout's
    page_table: Tensor | None = None  # k and v are then caches, and kv_lengths goes by sequence
    q_scale: Tensor | None = None  # each broadcasts to [sequences, kv_heads]
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None


NO_EXTRAS = Extras()
_DENSE_EXTRAS = Extras._fields.index("page_table")  # from there on, the C API takes strides
_SCALES = "q_scale", "k_scale", "v_scale"


@functools.cache
def _library() -> ctypes.CDLL:
    path = _abi.install_root() / "lib/libattnbench.so"
    if not path.exists():
        raise RuntimeError("this attnbench was built without CUDA; reinstall it where nvcc is on PATH")
    library = ctypes.CDLL(str(path))
    library.attnbench_last_error.restype = ctypes.c_char_p
    params = ctypes.POINTER(_abi.Params)
    for function in library.attnbench_plan_forward, library.attnbench_plan_backward:
        function.argtypes = [params, ctypes.POINTER(_abi.Plan)]
    for function in library.attnbench_forward, library.attnbench_backward:
        function.argtypes = [params, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    return library


def _raise_unless_ok(status: int) -> None:
    if status != _abi.Status.OK:
        kind = Unsupported if status == _abi.Status.UNSUPPORTED else RuntimeError
        raise kind(f"attnbench: {_library().attnbench_last_error().decode(errors='replace')}")


def _kernel_strides(shape: torch.Size, strides: tuple[int, ...], element_bytes: int) -> list[int] | None:
    """The batch, head and token strides, or None if the kernels cannot follow them."""
    # Along an axis of extent 1, PyTorch keeps any value.
    outer = [stride if extent > 1 else None for extent, stride in zip(shape[:3], strides, strict=False)]
    step = _ALIGNMENT_BYTES // element_bytes
    if strides[3] != 1 or any(stride is not None and (stride == 0 or stride % step) for stride in outer):
        return None
    return [stride or 0 for stride in outer]


def _addressable(tensor: Tensor) -> Tensor:
    """`tensor` itself if the kernels can read it in place, and otherwise a dense copy."""
    fits = _kernel_strides(tensor.shape, tensor.stride(), tensor.element_size()) is not None
    if fits and tensor.data_ptr() % _ALIGNMENT_BYTES == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _abi_dtype(dtype: torch.dtype) -> _abi.Dtype:
    if dtype != torch.float32:
        return ABI_DTYPES[dtype]
    # Reading the older switch raises once a program has used the newer one.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    allowed = torch.backends.cuda.matmul.allow_tf32 if precision is None else precision == "tf32"
    return _abi.Dtype.TF32 if allowed else _abi.Dtype.F32


class Layout(NamedTuple):
    """What calls on like tensors share."""

    params: _abi.Params  # without addresses; it keeps what it points to alive
    workspace_bytes: dict[Any, int]  # by the device, and which extras there are


@functools.lru_cache(maxsize=1024)
def _layout(
    q_shape: torch.Size,
    v_shape: torch.Size,
    dtype: _abi.Dtype,
    kv_dtype: torch.dtype,
    deterministic: bool,
    options: Options,
    *strides: tuple[int, ...],
) -> Layout | None:
    batch, heads, seq, head_dim = q_shape
    _, kv_heads, seq_kv, v_head_dim = v_shape
    more = _abi.Options(
        ctypes.sizeof(_abi.Options),
        v_head_dim=v_head_dim,
        chunk=options.chunk,
        softcap=options.softcap,
        mla=head_dim > MAX_HEAD_DIM,
        kv_dtype=0 if kv_dtype == DTYPES[dtype] else ABI_DTYPES[kv_dtype],
    )
    params = _abi.Params(
        struct_bytes=ctypes.sizeof(_abi.Params),
        batch=batch,
        heads=heads,
        kv_heads=kv_heads,
        seq=seq,
        seq_kv=seq_kv,
        head_dim=head_dim,
        window=options.window,
        dtype=dtype,
        causal=options.causal,
        causal_align=_abi.Align.TOP_LEFT if options.top_left else _abi.Align.BOTTOM_RIGHT,
        deterministic=deterministic,
        scale=options.scale,
        variant=options.variant.encode() or None,
        pattern=_abi.Pattern(dropout=options.dropout),
        options=ctypes.pointer(more),
    )
    q_dtype = DTYPES[dtype]
    dtypes = {"q": q_dtype, "k": kv_dtype, "v": kv_dtype, "o": FP8_OUTPUT if q_dtype == FP8 else q_dtype}
    for name, own in zip(_TENSORS, strides, strict=False):
        outer = _kernel_strides(v_shape if name[-1] in "kv" else q_shape, own, dtypes[name[-1]].itemsize)
        if outer is None:
            return None
        setattr(params, name, _abi.Tensor(None, *outer))
    return Layout(params, {})


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _set_dense_extras(params: _abi.Params, more: _abi.Options, dense: list[Tensor | None]) -> Any:
    """Returns what the size of the workspace may depend on."""
    addresses = [None if tensor is None else tensor.data_ptr() for tensor in dense]
    pattern = params.pattern
    (
        more.sinks, pattern.mask, pattern.block_mask, pattern.sequence_starts, more.kv_sequence_starts,
        more.kv_starts, more.kv_lengths, more.dropout_seed,
    ) = addresses  # fmt: skip
    return (*map(bool, addresses),)


def _set_scales(more: _abi.Options, extras: Extras) -> None:
    for name in _SCALES:
        if (scale := getattr(extras, name)) is not None:
            sizes, strides = scale.shape, scale.stride()
            setattr(more, name, (scale.data_ptr(), strides[0] * (sizes[0] > 1), strides[1] * (sizes[1] > 1)))


def _set_extras(
    params: _abi.Params, k: Tensor, extras: Extras, d_lse: Tensor | None, d_sinks: Tensor | None
) -> tuple[Any, list[Tensor | None]]:
    """Returns what the size of the workspace may depend on, and the tensors to keep until the launch."""
    more = _abi.Options.from_buffer_copy(params.options.contents)
    params.options = ctypes.pointer(more)
    more.d_lse, more.d_sinks = _address(d_lse), _address(d_sinks)
    dense = [None if tensor is None else tensor.contiguous() for tensor in extras[:_DENSE_EXTRAS]]
    present = _set_dense_extras(params, more, dense)
    sequences = width = 0
    if extras.cu_seqlens_q is not None:
        sequences = params.pattern.sequences = extras.cu_seqlens_q.numel() - 1
    if (table := extras.page_table) is not None:
        if table.stride(1) != 1 or table.stride(0) < table.size(1):
            dense.append(table := table.contiguous())
        pages, _, page_size, _ = k.shape
        width = table.size(1)
        row_stride = table.stride(0) if sequences > 1 else width
        more.paging = page_size, pages, table.data_ptr(), width, row_stride, more.kv_lengths
        more.kv_lengths = None
    if k.dtype is FP8:
        _set_scales(more, extras)
    return (sequences, width, present), dense


def _enqueue(backward: bool, params: _abi.Params, q: Tensor, known_bytes: dict[Any, int], kind: Any) -> None:
    """On the current stream of q's device. PyTorch's public ways to all this take microseconds each."""
    if not q.is_cuda:
        raise ValueError(f"q, k and v must be on a CUDA device, not on {q.device}")
    library, device = _library(), q.get_device()
    previous, workspace = torch.cuda._exchange_device(device), 0
    try:
        if (workspace_bytes := known_bytes.get((device, kind))) is None:
            plan = _abi.Plan(ctypes.sizeof(_abi.Plan))
            make_plan = library.attnbench_plan_backward if backward else library.attnbench_plan_forward
            _raise_unless_ok(make_plan(params, plan))
            workspace_bytes = known_bytes[device, kind] = plan.workspace_bytes
        stream = torch._C._cuda_getCurrentRawStream(device)
        workspace = torch._C._cuda_cudaCachingAllocator_raw_alloc(workspace_bytes, stream)
        run = library.attnbench_backward if backward else library.attnbench_forward
        _raise_unless_ok(run(params, workspace, workspace_bytes, stream))
    finally:
        # Freeing it at once is safe: the allocator hands the block only to later work on the same stream.
        if workspace:
            torch._C._cuda_cudaCachingAllocator_raw_delete(workspace)
        if previous != device:
            torch.cuda._maybe_exchange_device(previous)


def layout_of(tensors: tuple[Tensor, ...], options: Options) -> Layout | None:
    """Under PyTorch's switches as they are now. None if the kernels cannot follow some tensor's strides."""
    q, v = tensors[0], tensors[2]
    deterministic = len(tensors) > 4 and torch.are_deterministic_algorithms_enabled()
    return _layout(
        q.shape, v.shape, _abi_dtype(q.dtype), v.dtype, deterministic, options, *map(Tensor.stride, tensors)
    )


def launch(
    tensors: tuple[Tensor, ...],
    lse: Tensor | None,
    extras: Extras,
    options: Options,
    layout: Layout | None = None,
    d_lse: Tensor | None = None,
    d_sinks: Tensor | None = None,
) -> None:
    """Enqueues one pass.

    `tensors` are in the order of _TENSORS, and the forward pass has only four. Those that the pass writes
    must be addressable. `lse` and the last two are dense. `layout` is theirs, if the caller knows it.
    """
    backward = len(tensors) > 4
    layout = layout or layout_of(tensors, options)
    addresses = [*map(Tensor.data_ptr, tensors)]
    if layout is None or math.gcd(*addresses) % _ALIGNMENT_BYTES:
        return launch((*map(_addressable, tensors),), lse, extras, options, None, d_lse, d_sinks)

    params = _abi.Params.from_buffer_copy(layout.params)
    params.q.data, params.k.data, params.v.data, params.o.data = addresses[:4]
    if backward:
        params.d_o.data, params.d_q.data, params.d_k.data, params.d_v.data = addresses[4:]
    if lse is not None:
        params.lse = lse.data_ptr()
    kind = None
    if extras is not NO_EXTRAS or d_lse is not None:
        kind, _copies = _set_extras(params, tensors[1], extras, d_lse, d_sinks)
    return _enqueue(backward, params, tensors[0], layout.workspace_bytes, kind)
