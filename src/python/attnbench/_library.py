"""Calls libattnbench.so on tensors that it can address."""

import ctypes
import functools
from typing import Literal

import torch

from attnbench import Unsupported, _abi
from attnbench._layout import install_root

_ALIGNMENT_BYTES = 16


@functools.cache
def _library() -> ctypes.CDLL:
    path = install_root() / "lib/libattnbench.so"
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
        raise kind(f"attnbench.attention: {_library().attnbench_last_error().decode(errors='replace')}")


def _outer_strides(tensor: torch.Tensor) -> list[int | None]:
    """The batch, head and token strides; None along an axis of extent 1, where PyTorch keeps any value."""
    return [tensor.stride(axis) if tensor.size(axis) > 1 else None for axis in range(3)]


def addressable(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` itself if the kernels can read it in place, and otherwise a dense copy."""
    step = _ALIGNMENT_BYTES // tensor.element_size()
    fits = all(stride is None or (stride > 0 and stride % step == 0) for stride in _outer_strides(tensor))
    if fits and tensor.stride(3) == 1 and tensor.data_ptr() % _ALIGNMENT_BYTES == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def describe(tensor: torch.Tensor) -> _abi.Tensor:
    return _abi.Tensor(tensor.data_ptr(), *(stride or 0 for stride in _outer_strides(tensor)))


def launch(direction: Literal["forward", "backward"], params: _abi.Params, device: torch.device) -> None:
    """Enqueues one pass on the device's current stream."""
    library = _library()
    with torch.cuda.device(device):
        plan = _abi.Plan(ctypes.sizeof(_abi.Plan))
        _raise_unless_ok(getattr(library, f"attnbench_plan_{direction}")(params, plan))
        # Freeing it at once is safe: the allocator hands the block only to later work on the same stream.
        workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8, device=device)
        stream = torch.cuda.current_stream().cuda_stream
        run = getattr(library, f"attnbench_{direction}")
        _raise_unless_ok(run(params, workspace.data_ptr(), plan.workspace_bytes, stream))
