"""attnbench's fused attention kernels for PyTorch tensors."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._attention import attention

__all__ = ["Unsupported", "attention"]


class Unsupported(NotImplementedError):
    """A kernel cannot run this case. Raised by a plug-in function, it gives an `unsupported` row."""


def __getattr__(name: str) -> object:
    # PyTorch is optional and slow to import, and the `attnbench` command needs none of it.
    if name != "attention":
        raise AttributeError(f"module 'attnbench' has no attribute {name!r}")
    try:
        from attnbench._attention import attention
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ImportError("attnbench.attention needs PyTorch: pip install torch") from error
    globals()["attention"] = attention
    return attention
