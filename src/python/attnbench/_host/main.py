"""Loads the implementations that were asked for, and hands this process to the worker library."""

import ctypes
import gc
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from attnbench import _abi
from attnbench._host import Unavailable, worker

if TYPE_CHECKING:
    from attnbench._host.implementation import Implementation

_EXIT_UNAVAILABLE = 2


def _load(requests: list[str]) -> list["Implementation"]:
    """A request is a built-in name, or NAME=FILE:FUNCTION."""
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        names = ", ".join(request.partition("=")[0] for request in requests)
        raise Unavailable(
            f"PyTorch is needed for {names}, and {sys.executable} cannot import it ({error}). "
            "Install torch there, or set ATTNBENCH_PYTHON to an interpreter that has it."
        ) from error
    from attnbench._host import flash_attn, flashinfer, pytorch, user

    implementations: list[Implementation] = []
    for request in requests:
        name, _, source = request.partition("=")
        if source:
            implementations.append(user.load(name, source))
        elif name in flash_attn.NAMES:
            implementations.append(flash_attn.FlashAttn(name))
        elif name == "flashinfer":
            implementations.append(flashinfer.FlashInfer(name))
        else:
            implementations.append(pytorch.load(name))
    return implementations


def _serve(descriptor: int, implementations: list["Implementation"]) -> int:
    from attnbench._host.adapter import Adapter

    adapters = [Adapter(implementation) for implementation in implementations]
    hosted = (ctypes.POINTER(_abi.Plugin) * len(adapters))(*(ctypes.pointer(one.plugin) for one in adapters))
    gc.freeze()  # so that the collection after each case skips all that was imported
    return int(worker.library().attnbench_worker_main(descriptor, hosted, ctypes.c_size_t(len(adapters))))


def main(descriptor: int, requests: list[str]) -> NoReturn:
    # A KeyboardInterrupt inside a callback would be recorded as the implementation's crash.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A compiler that an implementation starts must not keep the socket open after this process has died.
    os.set_inheritable(descriptor, False)
    # The supervisor may kill this process, which would lose what an implementation has printed.
    sys.stdout = sys.stderr

    try:
        status = _serve(descriptor, _load(requests))
    except Unavailable as error:
        print(f"attnbench: {error}", file=sys.stderr)
        status = _EXIT_UNAVAILABLE
    sys.stderr.flush()
    os._exit(status)  # tearing down would free tensors on a stream, or a context, that is gone
