"""A case of the worker as torch tensors that share the worker's memory."""

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace

import torch

from attnbench import _abi

_DTYPES = {
    _abi.Dtype.F16: torch.float16,
    _abi.Dtype.BF16: torch.bfloat16,
    _abi.Dtype.F32: torch.float32,
    _abi.Dtype.TF32: torch.float32,
}


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    seq: int
    seq_kv: int
    head_dim: int
    window: int | None
    causal: bool
    top_left: bool
    deterministic: bool
    scale: float
    dtype: torch.dtype
    tf32: bool
    timed_pass: _abi.Pass
    device: torch.device

    @classmethod
    def of(cls, call: _abi.Call) -> "Problem":
        raw = call.problem.contents
        on_gpu = call.device_kind == _abi.DeviceKind.CUDA
        return cls(
            batch=raw.batch,
            heads=raw.heads,
            kv_heads=raw.kv_heads,
            seq=raw.seq,
            seq_kv=raw.seq_kv,
            head_dim=raw.head_dim,
            window=raw.window or None,
            causal=bool(raw.causal),
            top_left=raw.causal_align == _abi.Align.TOP_LEFT,
            deterministic=bool(raw.deterministic),
            scale=raw.scale,
            dtype=_DTYPES[raw.dtype],
            tf32=raw.dtype == _abi.Dtype.TF32,
            timed_pass=_abi.Pass(getattr(raw, "pass")),
            device=torch.device("cuda", call.device_index) if on_gpu else torch.device("cpu"),
        )

    @property
    def has_backward(self) -> bool:
        return self.timed_pass != _abi.Pass.FWD

    @property
    def grouped(self) -> bool:
        return self.kv_heads != self.heads

    @property
    def score_count(self) -> int:
        return self.batch * self.heads * self.seq * self.seq_kv

    @property
    def diagonal(self) -> int:
        """Query i's diagonal is key i + diagonal."""
        return 0 if self.top_left else self.seq_kv - self.seq

    @property
    def masked(self) -> bool:
        """False also for causal decoding, where the one query sees every key."""
        return self.window is not None or (self.causal and self.diagonal < self.seq_kv - 1)

    @property
    def has_empty_rows(self) -> bool:
        """Whether the first or the last query sees no key. Rows between two that see one do too."""
        reach = self.window - 1 if self.window else self.seq + self.seq_kv
        first_ends_early = self.diagonal + (0 if self.causal else reach) < 0
        last_starts_late = self.seq - 1 + self.diagonal - reach >= self.seq_kv
        return first_ends_early or last_starts_late

    def visible(self, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        """For a masked problem: which keys the queries see. The two index tensors broadcast."""
        diagonal = query + self.diagonal
        if self.window is None:
            return key <= diagonal
        return (key > diagonal - self.window) & (key <= diagonal + (0 if self.causal else self.window - 1))

    def dense_mask(self) -> torch.Tensor:
        """[seq, seq_kv], true where visible."""
        queries = torch.arange(self.seq, device=self.device)
        return self.visible(queries[:, None], torch.arange(self.seq_kv, device=self.device))


def wrap(call: _abi.Call, name: str) -> torch.Tensor:
    """The call's tensor `name` as [batch, heads, seq, head_dim], without a copy."""
    problem = Problem.of(call)
    tensor = getattr(call.problem.contents, name)
    heads, seq = (problem.kv_heads, problem.seq_kv) if name[-1] in "kv" else (problem.heads, problem.seq)
    shape = (problem.batch, heads, seq, problem.head_dim)
    strides = (tensor.batch_stride, tensor.head_stride, tensor.token_stride, 1)
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    span_bytes = elements * problem.dtype.itemsize

    # As bytes, because the array interface has no bfloat16.
    if problem.device.type == "cuda":
        interface = {"shape": (span_bytes,), "typestr": "|u1", "data": (tensor.data, False), "version": 2}
        memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=problem.device)
    else:
        memory = torch.frombuffer((ctypes.c_ubyte * span_bytes).from_address(tensor.data), dtype=torch.uint8)
    return memory.view(problem.dtype).as_strided(shape, strides).detach()
