"""What the adapter needs from a Python implementation."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch

from attnbench._abi import Feature
from attnbench._host.problem import Problem

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

# Under dropout, Python implementations draw from PyTorch's generator.
ALL_FEATURES = functools.reduce(operator.or_, Feature) & ~Feature.DROPOUT


class Implementation(ABC):
    """Any method, and the function that `bind` returns, may raise attnbench.Unsupported."""

    features = ALL_FEATURES
    materialised = False
    version = f"PyTorch {torch.__version__}"

    def __init__(self, name: str) -> None:
        self.name = name

    def plan(self, problem: Problem) -> int:
        """A lower bound on the bytes it will allocate, which spares a try that cannot fit."""
        return 0

    @abstractmethod
    def bind(self, problem: Problem) -> Attention:
        """Does the untimed set-up, such as building a mask."""
