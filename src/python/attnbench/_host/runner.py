"""Runs one Python implementation on one case, on tensors that share the worker's memory."""

import ctypes
from types import SimpleNamespace
from typing import Any

import torch

from attnbench import Unsupported, _abi
from attnbench._host import memory, worker
from attnbench._host.implementation import Attention, Implementation
from attnbench._problem import Pages, Problem, TokenPlaces


def _require_device(device: torch.device) -> None:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise Unsupported(f"PyTorch {torch.__version__} cannot use CUDA here")


def _borrow(address: int, span_bytes: int, device: torch.device) -> torch.Tensor:
    """The worker's memory as bytes, because the array interface has no bfloat16."""
    _require_device(device)
    if device.type == "cuda":
        interface = {"shape": (span_bytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
    return torch.frombuffer((ctypes.c_ubyte * span_bytes).from_address(address), dtype=torch.uint8)


def _packing_fields(raw: _abi.Problem, device: torch.device) -> dict[str, Any]:
    def read(address: int) -> torch.Tensor:
        return _borrow(address, 4 * (raw.pattern.sequences + 1), device).view(torch.int32).cpu()

    kv_address = raw.options.contents.kv_sequence_starts
    starts, kv_starts = read(raw.pattern.sequence_starts), read(kv_address or raw.pattern.sequence_starts)
    lengths, kv_lengths = starts.diff(), kv_starts.diff()
    ahead = kv_starts - starts  # at both ends of each sequence
    shifts = ahead[:-1] if raw.causal_align == _abi.Align.TOP_LEFT else ahead[1:]
    places = TokenPlaces(
        origin_of_query=kv_starts[:-1].repeat_interleave(lengths).to(device),
        origin_of_key=kv_starts[:-1].repeat_interleave(kv_lengths).to(device),
        diagonal_of_query=(torch.arange(raw.seq, dtype=torch.int32) + shifts.repeat_interleave(lengths)).to(
            device
        ),
    )
    own_keys = tuple(kv_lengths.tolist()) if kv_address else None
    return {"lengths": tuple(lengths.tolist()), "kv_lengths": own_keys, "places": places}


def _pattern_fields(raw: _abi.Problem, device: torch.device) -> dict[str, Any]:
    pattern = raw.pattern
    fields: dict[str, Any] = {"dropout": pattern.dropout}
    if pattern.sequences:
        fields |= _packing_fields(raw, device)
    for name, side in ("block_mask", _abi.MASK_BLOCK), ("mask", 1):
        if address := getattr(pattern, name):
            rows, columns = -(-raw.seq // side), -(-raw.seq_kv // side)
            fields[name] = _borrow(address, rows * columns, device).view(torch.bool).view(rows, columns)
    return fields


def _borrow_sinks(address: int, heads: int, device: torch.device) -> torch.Tensor:
    return _borrow(address, heads * torch.float32.itemsize, device).view(torch.float32).detach()


def _borrow_strided(
    address: int, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...], device: torch.device
) -> torch.Tensor:
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return _borrow(address, elements * dtype.itemsize, device).view(dtype).as_strided(shape, strides).detach()


def _read_pages(paging: _abi.Paging, sequences: int, device: torch.device) -> Pages:
    shape, strides = (sequences, paging.table_width), (paging.table_stride, 1)
    table = _borrow_strided(paging.table, torch.int32, shape, strides, device)
    lengths = _borrow_strided(paging.lengths, torch.int32, (sequences,), (1,), device)
    return Pages(paging.page_size, paging.pages, table, lengths)


def _option_fields(raw: _abi.Problem, device: torch.device) -> dict[str, Any]:
    options, sequences = raw.options.contents, raw.batch * max(1, raw.pattern.sequences)
    fields = {name: getattr(options, name) for name in ("v_head_dim", "chunk", "softcap", "kv_dtype")}
    if options.sinks:
        fields["sinks"] = _borrow_sinks(options.sinks, raw.heads, device)
    if options.paging.page_size:
        fields["pages"] = _read_pages(options.paging, sequences, device)
    for name in "q_scale", "k_scale", "v_scale":
        if (scale := getattr(options, name)).data:
            shape, strides = (sequences, raw.kv_heads), (scale.sequence_stride, scale.head_stride)
            fields[name] = _borrow_strided(scale.data, torch.float32, shape, strides, device)
    return fields | {"mla": bool(options.mla)}


def _read_problem(call: _abi.Call) -> Problem:
    raw = call.problem.contents
    on_gpu = call.device_kind == _abi.DeviceKind.CUDA
    device = torch.device("cuda", call.device_index) if on_gpu else torch.device("cpu")
    fields = {name: getattr(raw, name) for name, _ in _abi.SHARED_FIELDS} | _pattern_fields(raw, device)
    fields |= _option_fields(raw, device)
    fields |= {"causal": bool(raw.causal), "deterministic": bool(raw.deterministic)}
    return Problem(**fields, scale=raw.scale, timed_pass=getattr(raw, "pass"), device=device)


def _wrap(call: _abi.Call, problem: Problem, name: str) -> torch.Tensor:
    """The call's tensor `name` as [batch, heads, seq, head_dim], without a copy."""
    tensor = getattr(call.problem.contents, name)
    if name[-1] not in "kv":
        outer = problem.batch, problem.heads, problem.seq
        dtype = problem.output_dtype if name[-1] == "o" else problem.torch_dtype
    elif problem.pages is None:
        outer, dtype = (problem.batch, problem.kv_heads, problem.seq_kv), problem.kv_torch_dtype
    else:
        outer, dtype = (problem.pages.count, problem.kv_heads, problem.pages.size), problem.kv_torch_dtype
    shape = (*outer, problem.value_dim if name[-1] in "vo" else problem.head_dim)
    strides = (tensor.batch_stride, tensor.head_stride, tensor.token_stride, 1)
    return _borrow_strided(tensor.data, dtype, shape, strides, problem.device)


def _configure_torch(problem: Problem, stream: int | None) -> None:
    """These switches are global, but all the implementations that are prepared together share one case."""
    _require_device(problem.device)
    if problem.device.type == "cuda":
        torch.cuda.set_device(problem.device)
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream or 0))
        torch.backends.cuda.matmul.allow_tf32 = problem.dtype == _abi.Dtype.TF32
    if problem.deterministic != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(problem.deterministic)
        # Filling fresh tensors is a debugging aid that would be timed.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if problem.timed_pass == _abi.Pass.BWD:
        from torch._functorch import config

        config.donated_buffer = False  # or a compiled backward pass can run only once per forward pass


def _check_output(o: object, like: torch.Tensor) -> None:
    if not isinstance(o, torch.Tensor):
        raise TypeError(f"the function returned {type(o).__name__}, not a tensor")
    if (o.shape, o.dtype, o.device) != (like.shape, like.dtype, like.device):
        raise TypeError(
            f"the function returned {[*o.shape]} of {o.dtype} on {o.device}, "
            f"not {[*like.shape]} of {like.dtype} on {like.device}"
        )


class Runner:
    """Its methods are the plug-in's callbacks, and its constructor is `plan`."""

    _attention: Attention

    def __init__(self, implementation: Implementation, call: _abi.Call) -> None:
        self._implementation = implementation
        self._call = call
        self._problem = _read_problem(call)
        self._tensors: dict[str, torch.Tensor] = {}  # the worker's
        self._inputs: dict[str, torch.Tensor] = {}  # those of them that get a gradient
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
        self._tensors = {name: _wrap(self._call, problem, name) for name in names}
        self._inputs = {name: self._tensors[name] for name in "qkv"}
        if problem.sinks is not None:
            self._inputs["sinks"] = problem.sinks
            if problem.has_backward:
                address = self._call.problem.contents.options.contents.d_sinks
                self._tensors["d_sinks"] = _borrow_sinks(address, problem.heads, problem.device)
        for tensor in self._inputs.values():
            tensor.requires_grad_(problem.has_backward)

        with worker.tuning():
            self._implementation = self._implementation.fastest(
                problem, *(self._inputs[name] for name in "qkv")
            )
        self._call.variant = self._implementation.variant.encode()
        with memory.track(problem.device) as binding, worker.tuning():
            self._attention = self._implementation.bind(problem)
        # The first launch compiles, tunes and makes library workspaces, none of which later ones pay for.
        with (
            memory.track(problem.device) as self._first_usage,
            self._implementation.starting(),
            worker.tuning(),
        ):
            self._launch_and_discard()
        with memory.track(problem.device) as launch:
            self._launch_and_discard()
        self._call.own_bytes = binding.kept_bytes + launch.peak_bytes

    def forward(self) -> None:
        self._results.clear()  # first, so that the allocator can reuse their memory
        with torch.set_grad_enabled(self._problem.has_backward):
            o = self._attention(self._inputs["q"], self._inputs["k"], self._inputs["v"])
        _check_output(o, self._tensors["o"])
        self._results["o"] = o

    def backward(self) -> None:
        o = self._results["o"]
        if not o.requires_grad:
            raise Unsupported("no backward pass: its output is not connected to autograd")
        self._results = {"o": o}
        again = self._problem.timed_pass == _abi.Pass.BWD
        gradients = torch.autograd.grad(
            o, [*self._inputs.values()], self._tensors["d_o"], retain_graph=again, materialize_grads=True
        )
        self._results.update(zip((f"d_{name}" for name in self._inputs), gradients, strict=True))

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
