"""A case of the worker as torch tensors that share the worker's memory."""

import ctypes
import functools
import operator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from attnbench import Unsupported, _abi

_DTYPES = {
    _abi.Dtype.F16: torch.float16,
    _abi.Dtype.BF16: torch.bfloat16,
    _abi.Dtype.F32: torch.float32,
    _abi.Dtype.TF32: torch.float32,
}


def require_device(device: torch.device) -> None:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise Unsupported(f"PyTorch {torch.__version__} cannot use CUDA here")


def _borrow(address: int, span_bytes: int, device: torch.device) -> torch.Tensor:
    """The worker's memory as bytes, because the array interface has no bfloat16."""
    require_device(device)
    if device.type == "cuda":
        interface = {"shape": (span_bytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
    return torch.frombuffer((ctypes.c_ubyte * span_bytes).from_address(address), dtype=torch.uint8)


def _pattern_fields(raw: _abi.Problem, device: torch.device) -> dict[str, Any]:
    pattern = raw.pattern
    fields: dict[str, Any] = {"dropout": pattern.dropout}
    if pattern.sequences:
        starts = _borrow(pattern.sequence_starts, 4 * (pattern.sequences + 1), device).view(torch.int32)
        lengths = starts.cpu().diff()
        fields["lengths"] = tuple(lengths.tolist())
        fields["sequence_of_token"] = torch.repeat_interleave(lengths).to(device)
    for name, side in ("block_mask", _abi.MASK_BLOCK), ("mask", 1):
        if address := getattr(pattern, name):
            rows, columns = -(-raw.seq // side), -(-raw.seq_kv // side)
            fields[name] = _borrow(address, rows * columns, device).view(torch.bool).view(rows, columns)
    return fields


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
    dropout: float = 0.0
    lengths: tuple[int, ...] | None = None
    sequence_of_token: torch.Tensor | None = None
    block_mask: torch.Tensor | None = None
    mask: torch.Tensor | None = None

    @classmethod
    def of(cls, call: _abi.Call) -> "Problem":
        raw = call.problem.contents
        on_gpu = call.device_kind == _abi.DeviceKind.CUDA
        device = torch.device("cuda", call.device_index) if on_gpu else torch.device("cpu")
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
            device=device,
            **_pattern_fields(raw, device),
        )

    @property
    def has_backward(self) -> bool:
        return self.timed_pass != _abi.Pass.FWD

    @property
    def grouped(self) -> bool:
        return self.kv_heads != self.heads

    @property
    def score_count(self) -> int:
        if self.lengths is not None:
            return self.heads * sum(map(bool, self.lengths)) * max(self.lengths) ** 2
        return self.batch * self.heads * self.seq * self.seq_kv

    @property
    def diagonal(self) -> int:
        """Query i's diagonal is key i + diagonal."""
        return 0 if self.top_left else self.seq_kv - self.seq

    @property
    def banded(self) -> bool:
        """False also for causal decoding, where the one query sees every key."""
        return self.window is not None or (self.causal and self.diagonal < self.seq_kv - 1)

    @property
    def has_masks(self) -> bool:
        return self.block_mask is not None or self.mask is not None

    @property
    def masked(self) -> bool:
        return self.banded or self.has_masks or self.lengths is not None

    @property
    def has_empty_rows(self) -> bool:
        """Whether the band leaves the first or the last query no key. Rows between two others have one."""
        reach = self.window - 1 if self.window else self.seq + self.seq_kv
        first_ends_early = self.diagonal + (0 if self.causal else reach) < 0
        last_starts_late = self.seq - 1 + self.diagonal - reach >= self.seq_kv
        return first_ends_early or last_starts_late

    def visible(self, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        """For a masked problem: which keys the queries see. The two index tensors broadcast."""
        diagonal = query + self.diagonal
        terms = [key <= diagonal] if self.causal else []
        if self.window is not None:
            terms += [key > diagonal - self.window, key < diagonal + self.window]
        if self.sequence_of_token is not None:
            terms.append(self.sequence_of_token[query] == self.sequence_of_token[key])
        if self.block_mask is not None:
            terms.append(self.block_mask[query // _abi.MASK_BLOCK, key // _abi.MASK_BLOCK])
        if self.mask is not None:
            terms.append(self.mask[query, key])
        return functools.reduce(operator.and_, terms)

    def dense_mask(self) -> torch.Tensor:
        """[seq, seq_kv], true where visible."""
        queries = torch.arange(self.seq, device=self.device)
        return self.visible(queries[:, None], torch.arange(self.seq_kv, device=self.device))


def wrap(call: _abi.Call, problem: Problem, name: str) -> torch.Tensor:
    """The call's tensor `name` as [batch, heads, seq, head_dim], without a copy."""
    tensor = getattr(call.problem.contents, name)
    heads, seq = (problem.kv_heads, problem.seq_kv) if name[-1] in "kv" else (problem.heads, problem.seq)
    shape = (problem.batch, heads, seq, problem.head_dim)
    strides = (tensor.batch_stride, tensor.head_stride, tensor.token_stride, 1)
    elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = _borrow(tensor.data, elements * problem.dtype.itemsize, problem.device)
    return memory.view(problem.dtype).as_strided(shape, strides).detach()
