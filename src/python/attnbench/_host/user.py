"""A function from the user's own file: --plugin NAME=FILE.py:FUNCTION."""

import copy
import functools
import hashlib
import importlib.util
import inspect
import math
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch

from attnbench import Unsupported
from attnbench._abi import Feature
from attnbench._host import Unavailable, worker
from attnbench._host.implementation import (
    BASE_FEATURES,
    FP8_FEATURES,
    MODEL_FEATURES,
    Attention,
    Implementation,
    offsets,
)
from attnbench._problem import Problem


@dataclass(frozen=True)
class _Keyword:
    value: Callable[[Problem], object]
    needed: Callable[[Problem], object]  # a function without the keyword cannot run such a problem
    always_passed: bool = False  # also where it is not needed


def _query_offsets(problem: Problem) -> torch.Tensor | None:
    paged_and_packed = problem.pages is not None and problem.lengths is not None
    return offsets(problem.query_counts, problem.device) if paged_and_packed else None


_KEYWORDS = {
    "causal": _Keyword(lambda p: p.causal, lambda p: p.causal, always_passed=True),
    "window": _Keyword(lambda p: p.window or None, lambda p: p.window, always_passed=True),
    "scale": _Keyword(lambda p: p.scale, lambda p: p.scale != 1 / math.sqrt(p.head_dim), always_passed=True),
    "causal_align": _Keyword(lambda p: "top-left", lambda p: p.top_left),
    "deterministic": _Keyword(lambda p: True, lambda p: p.deterministic),
    "lengths": _Keyword(lambda p: p.lengths, lambda p: p.lengths),
    "dropout": _Keyword(lambda p: p.dropout, lambda p: p.dropout),
    "block_mask": _Keyword(lambda p: p.block_mask, lambda p: p.block_mask is not None),
    "mask": _Keyword(lambda p: p.mask, lambda p: p.mask is not None),
    "v_head_dim": _Keyword(lambda p: p.value_dim, lambda p: p.v_head_dim),
    "softcap": _Keyword(lambda p: p.softcap, lambda p: p.softcap),
    "sinks": _Keyword(lambda p: p.sinks, lambda p: p.sinks is not None),
    "chunk": _Keyword(lambda p: p.chunk, lambda p: p.chunk),
    "requests": _Keyword(lambda p: p.requests, lambda p: p.kv_lengths, always_passed=True),
    "page_table": _Keyword(lambda p: p.pages and p.pages.table, lambda p: p.pages),
    "kv_lengths": _Keyword(lambda p: p.pages and p.pages.lengths, lambda p: p.pages),
    "cu_seqlens_q": _Keyword(_query_offsets, lambda p: False, always_passed=True),
    "mla": _Keyword(lambda p: True, lambda p: p.mla),
    "q_scale": _Keyword(lambda p: p.q_scale, lambda p: p.q_scale is not None),
    "k_scale": _Keyword(lambda p: p.k_scale, lambda p: p.k_scale is not None),
    "v_scale": _Keyword(lambda p: p.v_scale, lambda p: p.v_scale is not None),
}

# Nothing is ever added here. A function has to name any later keyword, since one that was written without
# it would swallow it in **kwargs and compute something else.
_COVERED_BY_KWARGS = frozenset(
    {"causal", "window", "scale", "causal_align", "deterministic", "lengths", "dropout", "block_mask", "mask"}
)

_KNOB_CONSTANTS = {"true": True, "false": False, "none": None}

_plugin_folders: list[Path] = []


def _knob_value(text: str) -> object:
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    return _KNOB_CONSTANTS.get(text.lower(), text)


def _knob_names(signature: inspect.Signature) -> tuple[str, ...]:
    """The keywords that neither the tensors nor the case fill."""
    filled = {*signature.bind_partial("q", "k", "v").arguments, *_KEYWORDS}
    return tuple(
        "*" if parameter.kind is parameter.VAR_KEYWORD else name
        for name, parameter in signature.parameters.items()
        if name not in filled and parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL)
    )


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
    # Those that _KEYWORDS can express.
    features = (
        BASE_FEATURES
        | Feature.OWN_DROPOUT
        | Feature.SCALE
        | Feature.KV_LENGTHS
        | MODEL_FEATURES
        | Feature.PAGES
        | Feature.MLA
        | FP8_FEATURES
    )

    def __init__(self, name: str, function: Callable[..., torch.Tensor]) -> None:
        super().__init__(name)
        self._function = function
        self._signature = inspect.signature(function)
        self.knob_names = _knob_names(self._signature)
        self.materialised = bool(getattr(function, "materialised", False))

    def with_knobs(self, knobs: dict[str, str]) -> "UserFunction":
        tuned = copy.copy(self)
        values = {name: _knob_value(text) for name, text in knobs.items()}
        tuned._function = functools.partial(self._function, **values)
        return tuned

    def _takes(self, keyword: str) -> bool:
        try:
            self._signature.bind_partial("q", "k", "v", **{keyword: None})
        except TypeError:
            return False
        return keyword in self._signature.parameters or keyword in _COVERED_BY_KWARGS

    def _keywords(self, problem: Problem) -> dict[str, object]:
        keywords = {}
        # With a cache's lengths, the queries' offsets say all that `lengths` and `requests` do.
        by_offsets = problem.pages is not None and self._takes("cu_seqlens_q")
        for name, keyword in _KEYWORDS.items():
            if name == "lengths" and (problem.kv_lengths or self._takes("requests")):
                continue  # `requests` says it all
            needed, taken = keyword.needed(problem), self._takes(name)
            if needed and not taken and not (by_offsets and name in ("lengths", "requests")):
                raise Unsupported(f"the function has no parameter `{name}`")
            if taken and (needed or keyword.always_passed):
                keywords[name] = keyword.value(problem)
        return keywords

    def plan(self, problem: Problem) -> int:
        self._keywords(problem)
        return problem.score_count * problem.output_dtype.itemsize if self.materialised else 0

    def bind(self, problem: Problem) -> Attention:
        return functools.partial(self._function, **self._keywords(problem))

    def starting(self) -> AbstractContextManager[None]:
        return worker.recording_imports(self.name)  # those inside the function


def load(name: str, source: str) -> UserFunction:
    file, _, function_name = source.rpartition(":")
    with worker.recording_imports(name):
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
