"""Runs one Python implementation on one case."""

import torch

from attnbench import Unsupported, _abi
from attnbench._host import memory
from attnbench._host.implementation import Attention, Implementation
from attnbench._host.problem import Problem, require_device, wrap


def _configure_torch(problem: Problem, stream: int | None) -> None:
    """These switches are global, but all the implementations that are prepared together share one case."""
    require_device(problem.device)
    if problem.device.type == "cuda":
        torch.cuda.set_device(problem.device)
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream or 0))
        torch.backends.cuda.matmul.allow_tf32 = problem.tf32
    if problem.deterministic != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(problem.deterministic)
        # Filling fresh tensors is a debugging aid that would be timed.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if problem.timed_pass == _abi.Pass.BWD:
        from torch._functorch import config

        config.donated_buffer = False  # or a compiled backward pass can run only once per forward pass


def _check_output(o: object, q: torch.Tensor) -> None:
    if not isinstance(o, torch.Tensor):
        raise TypeError(f"the function returned {type(o).__name__}, not a tensor")
    if (o.shape, o.dtype, o.device) != (q.shape, q.dtype, q.device):
        raise TypeError(
            f"the function returned {[*o.shape]} of {o.dtype} on {o.device}, "
            f"not {[*q.shape]} of {q.dtype} on {q.device}"
        )


class Runner:
    """Its methods are the plug-in's callbacks, and its constructor is `plan`."""

    _attention: Attention

    def __init__(self, implementation: Implementation, call: _abi.Call) -> None:
        self._implementation = implementation
        self._call = call
        self._problem = Problem.of(call)
        self._tensors: dict[str, torch.Tensor] = {}  # the worker's
        self._results: dict[str, torch.Tensor] = {}  # the function's own, from the latest launch
        self._first_usage = memory.Usage()
        call.own_bytes = implementation.plan(self._problem)

    @property
    def held_bytes(self) -> int:
        """The most that its first launch held, even if that failed."""
        return self._first_usage.peak_bytes

    def prepare(self) -> None:
        problem = self._problem
        _configure_torch(problem, self._call.stream)
        names = ["q", "k", "v", "o"] + (["d_o", "d_q", "d_k", "d_v"] if problem.has_backward else [])
        self._tensors = {name: wrap(self._call, problem, name) for name in names}
        for tensor in self._inputs():
            tensor.requires_grad_(problem.has_backward)

        with memory.track(problem.device) as binding:
            self._attention = self._implementation.bind(problem)
        # The first launch compiles, tunes and makes library workspaces, none of which later ones pay for.
        with memory.track(problem.device) as self._first_usage:
            self._launch_and_discard()
        with memory.track(problem.device) as launch:
            self._launch_and_discard()
        self._call.own_bytes = binding.kept_bytes + launch.peak_bytes

    def forward(self) -> None:
        self._results.clear()  # first, so that the allocator can reuse their memory
        with torch.set_grad_enabled(self._problem.has_backward):
            o = self._attention(*self._inputs())
        _check_output(o, self._tensors["q"])
        self._results["o"] = o

    def backward(self) -> None:
        o = self._results["o"]
        if not o.requires_grad:
            raise Unsupported("no backward pass: its output is not connected to autograd")
        self._results = {"o": o}
        again = self._problem.timed_pass == _abi.Pass.BWD
        gradients = torch.autograd.grad(
            o, self._inputs(), self._tensors["d_o"], retain_graph=again, materialize_grads=True
        )
        self._results.update(zip(("d_q", "d_k", "d_v"), gradients, strict=True))

    def collect(self) -> None:
        self._copy_out(self._results)
        self._discard()

    def deliver(self) -> None:
        gradients = {name: result for name, result in self._results.items() if name != "o"}
        self._copy_out(gradients or self._results)

    def _copy_out(self, results: dict[str, torch.Tensor]) -> None:
        with torch.inference_mode():
            for name, result in results.items():
                self._tensors[name].copy_(result)

    def _inputs(self) -> list[torch.Tensor]:
        return [self._tensors[name] for name in "qkv"]

    def _launch_and_discard(self) -> None:
        self.forward()
        if self._problem.has_backward:
            self.backward()
        self._discard()

    def _discard(self) -> None:
        """Poisons the results before freeing them: a function that writes nothing may get them next."""
        borrowed = {tensor.untyped_storage().data_ptr() for tensor in self._tensors.values()}
        with torch.inference_mode():
            for result in self._results.values():
                if result.untyped_storage().data_ptr() not in borrowed:  # with one key, O may be a view of V
                    result.fill_(torch.nan)
        self._results.clear()
