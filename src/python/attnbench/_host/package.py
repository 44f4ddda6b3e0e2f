"""An implementation that comes in a package of its own."""

import importlib
import re
import sys
from importlib import metadata
from typing import Any

from attnbench._host import Unavailable
from attnbench._host.implementation import Implementation

# The packages refuse a case through assertions and TORCH_CHECK, so only the wording tells.
_DECLINED = re.compile(r"support|\b(requires|assumes)\b", re.IGNORECASE)
_FAULT = re.compile("cuda error|ninja", re.IGNORECASE)  # a failed build's log may hold any word


class Packaged(Implementation):
    def __init__(self, name: str, distribution: str, modules: tuple[str, ...], member: str) -> None:
        """Its module is the first of `modules` that has `member`."""
        super().__init__(name)
        self.module = self._import(distribution, modules, member)
        try:
            self.version = f"{distribution} {metadata.version(distribution)}, {self.version}"
        except metadata.PackageNotFoundError:  # used from its source folder
            self.version = f"{distribution}, {self.version}"

    def _import(self, distribution: str, modules: tuple[str, ...], member: str) -> Any:
        failures = []
        for name in modules:
            try:
                getattr(module := importlib.import_module(name), member)
                return module
            except (ImportError, AttributeError, OSError) as error:
                failures.append(str(error))
        raise Unavailable(
            f"{self.name} needs the package {distribution}, which {sys.executable} cannot import "
            f"({'; '.join(failures)})"
        )

    def refusal(self, error: BaseException) -> str | None:
        declined = _DECLINED.search(str(error)) and not _FAULT.search(str(error))
        return str(error) if declined else super().refusal(error)
