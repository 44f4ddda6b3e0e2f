"""attnbench's fused attention kernels for PyTorch tensors."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench import transformers as transformers
    from attnbench._attention import attention, attention_paged, attention_varlen

__all__ = ["Unsupported", "attention", "attention_paged", "attention_varlen"]


class Unsupported(NotImplementedError):
    """A kernel cannot run this case. Raised by a plug-in function, it gives an `unsupported` row."""


def __getattr__(name: str) -> object:
    # PyTorch is optional and slow to import, and the `attnbench` command needs none of it.
    if name not in (*__all__, "transformers"):
        raise AttributeError(f"module 'attnbench' has no attribute {name!r}")
    try:
        if name == "transformers":
            return importlib.import_module("attnbench.transformers")
        function = globals()[name] = getattr(importlib.import_module("attnbench._attention"), name)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "transformers"):
            raise
        raise ImportError(
            f"attnbench.{name} needs the package {error.name}: pip install {error.name}"
        ) from error
    return function
