"""A function from the user's own file: --plugin NAME=FILE.py:FUNCTION."""

import functools
import hashlib
import importlib.util
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

from attnbench import Unsupported
from attnbench._host.errors import Unavailable
from attnbench._host.implementation import Attention, Implementation
from attnbench._host.problem import Problem

# Passed to any function that takes them. The other keywords are passed only when they are switched on.
_STANDARD_KEYWORDS = ("causal", "window", "scale")

_plugin_folders: list[Path] = []


def _enter_folder(folder: Path) -> None:
    """Lets a file import its neighbours. Two checkouts of one kernel must each get their own."""
    neighbours = {module.name for module in pkgutil.iter_modules([str(folder)])}
    others = [other for other in _plugin_folders if other != folder]
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top in neighbours and (file := getattr(module, "__file__", None)):
            places = [other / entry for other in others for entry in (top, f"{top}.py")]
            if any(Path(file).is_relative_to(place) for place in places):
                del sys.modules[name]
    _plugin_folders.append(folder)
    sys.path.insert(0, str(folder))


@functools.cache
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise Unavailable(f"cannot load {path}: there is no such file")
    name = f"attnbench_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise Unavailable(f"cannot load {path}: it is not a Python file")
    _enter_folder(path.parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # From the source: cached bytecode can outlive an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        details = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise Unavailable(f"cannot load {path}:\n{details}") from error
    return module


class UserFunction(Implementation):
    def __init__(self, name: str, function: Callable[..., torch.Tensor]) -> None:
        super().__init__(name)
        self._function = function
        self._signature = inspect.signature(function)
        self._signature.bind_partial("q", "k", "v")
        self.materialised = bool(getattr(function, "materialised", False))

    def _takes(self, keyword: str) -> bool:
        try:
            self._signature.bind_partial("q", "k", "v", **{keyword: None})
        except TypeError:
            return False
        return True

    def _keywords(self, problem: Problem) -> dict[str, object]:
        values: dict[str, object] = {
            "causal": problem.causal,
            "window": problem.window,
            "causal_align": "top-left" if problem.top_left else None,
            "deterministic": problem.deterministic,
            "lengths": problem.lengths,
            "dropout": problem.dropout,
            "block_mask": problem.block_mask,
            "mask": problem.mask,
        }
        switched_on = [name for name, value in values.items() if isinstance(value, torch.Tensor) or value]
        for keyword in switched_on:
            if not self._takes(keyword):
                raise Unsupported(f"the function has no parameter `{keyword}`")
        return {
            keyword: value
            for keyword, value in {**values, "scale": problem.scale}.items()
            if keyword in (*switched_on, *_STANDARD_KEYWORDS) and self._takes(keyword)
        }

    def plan(self, problem: Problem) -> int:
        self._keywords(problem)
        return problem.score_count * problem.dtype.itemsize if self.materialised else 0

    def bind(self, problem: Problem) -> Attention:
        return functools.partial(self._function, **self._keywords(problem))


def load(name: str, source: str) -> UserFunction:
    file, _, function_name = source.rpartition(":")
    module = _import_file(Path(file).absolute())
    function = getattr(module, function_name, None)
    if not callable(function):
        defined = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__
        ]
        raise Unavailable(
            f"{file} has no function `{function_name}`; it defines: {', '.join(defined) or 'none'}"
        )
    try:
        return UserFunction(name, function)
    except (TypeError, ValueError) as error:
        raise Unavailable(
            f"{source} cannot be called as {function_name}(q, k, v, *, causal, window, scale): {error}"
        ) from error
