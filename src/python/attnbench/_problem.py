"""The one description of an attention problem, for attnbench.attention and for hosted implementations."""

import functools
import operator
from dataclasses import dataclass

import torch

from attnbench import _abi

MAX_HEAD_DIM = 256  # of the fused kernels: ours, FlashAttention's and PyTorch's
HEAD_DIM_MULTIPLE = 8
FP8_HEAD_DIM_MULTIPLE = 16
MLA_HEAD_DIMS = 576, 512  # of K and V: the one larger size, at which V must be K's first channels
FP8 = torch.float8_e4m3fn
FP8_OUTPUT = torch.bfloat16
DTYPES: dict[_abi.Dtype, torch.dtype] = {
    dtype: getattr(torch, name) for dtype, name in _abi.TORCH_DTYPES.items()
}


@dataclass(frozen=True)
class TokenPlaces:
    """Of a packed batch's queries and keys, counted in its keys. An origin is the first key of a sequence."""

    origin_of_query: torch.Tensor
    origin_of_key: torch.Tensor
    diagonal_of_query: torch.Tensor


@dataclass(frozen=True)
class Pages:
    """Where a paged problem's keys lie. K and V are then [count, kv_heads, size, channels]."""

    size: int
    count: int
    table: torch.Tensor  # [sequences, width] in int32
    lengths: torch.Tensor  # [sequences] in int32


@dataclass(frozen=True)
class Problem:
    """The fields that the C structs also have carry the same names and values, and are copied by name."""

    batch: int
    heads: int
    kv_heads: int
    seq: int
    seq_kv: int
    head_dim: int
    dtype: int  # an _abi.Dtype
    scale: float
    device: torch.device
    window: int = 0  # 0 is no limit
    causal: bool = False
    causal_align: int = _abi.Align.BOTTOM_RIGHT
    deterministic: bool = False
    timed_pass: int = _abi.Pass.FWD
    dropout: float = 0.0
    lengths: tuple[int, ...] | None = None
    kv_lengths: tuple[int, ...] | None = None  # where they differ from `lengths`
    places: TokenPlaces | None = None
    block_mask: torch.Tensor | None = None
    mask: torch.Tensor | None = None
    v_head_dim: int = 0  # 0 is head_dim
    chunk: int = 0
    softcap: float = 0.0
    sinks: torch.Tensor | None = None  # [heads] in float32; an input like Q, K and V
    pages: Pages | None = None
    mla: bool = False
    kv_dtype: int = 0  # 0 is dtype
    q_scale: torch.Tensor | None = None  # [sequences, kv_heads] in float32, for a tensor in FP8; inputs too
    k_scale: torch.Tensor | None = None
    v_scale: torch.Tensor | None = None

    @property
    def value_dim(self) -> int:
        return self.v_head_dim or self.head_dim

    @property
    def torch_dtype(self) -> torch.dtype:
        return DTYPES[_abi.Dtype(self.dtype)]

    @property
    def kv_torch_dtype(self) -> torch.dtype:
        return DTYPES[_abi.Dtype(self.kv_dtype or self.dtype)]

    @property
    def output_dtype(self) -> torch.dtype:
        return FP8_OUTPUT if self.torch_dtype == FP8 else self.torch_dtype

    @property
    def has_backward(self) -> bool:
        return self.timed_pass != _abi.Pass.FWD

    @property
    def grouped(self) -> bool:
        return self.kv_heads != self.heads

    @property
    def top_left(self) -> bool:
        return self.causal_align == _abi.Align.TOP_LEFT

    @property
    def requests(self) -> tuple[tuple[int, int], ...] | None:
        """The query and key length of each packed sequence."""
        if self.lengths is None:
            return None
        return tuple(zip(self.lengths, self.kv_lengths or self.lengths, strict=True))

    @property
    def query_counts(self) -> tuple[int, ...]:
        """Of each sequence, be it packed or a batch entry."""
        return self.lengths or (self.seq,) * self.batch

    @property
    def key_counts(self) -> tuple[int, ...]:
        return self.kv_lengths or self.lengths or (self.seq_kv,) * self.batch

    @property
    def score_count(self) -> int:
        if self.lengths is not None:
            return (
                self.heads
                * sum(map(bool, self.lengths))
                * max(self.lengths)
                * max(self.kv_lengths or self.lengths)
            )
        return self.batch * self.heads * self.seq * self.seq_kv

    @property
    def diagonal(self) -> int:
        """Query i's diagonal is key i + diagonal, unless there are `kv_lengths`."""
        return 0 if self.top_left else self.seq_kv - self.seq

    @property
    def band(self) -> tuple[int, int]:
        """How many keys a query sees before its diagonal, and after it: FlashAttention's window_size."""
        unlimited = self.seq + self.seq_kv
        reach = min(self.window or unlimited, unlimited) - 1
        return reach, 0 if self.causal else reach

    @property
    def banded(self) -> bool:
        """Whether the band may hide a key. It hides none in causal decoding."""
        left, right = self.band
        return self.seq - 1 + self.diagonal - left > 0 or self.diagonal + right < self.seq_kv - 1

    @property
    def has_masks(self) -> bool:
        """Whether anything but the band and the sequences hides keys."""
        return self.block_mask is not None or self.mask is not None or self.chunk != 0

    @property
    def masked(self) -> bool:
        return self.banded or self.has_masks or self.lengths is not None

    @property
    def has_empty_rows(self) -> bool:
        """Whether the band leaves the first or the last query no key. Rows between two others have one."""
        left, right = self.band
        return self.diagonal + right < 0 or self.seq - 1 + self.diagonal - left >= self.seq_kv

    def visible(self, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        """For a masked problem: which keys the queries see. The two index tensors broadcast."""
        left, right = self.band
        if self.places is not None and self.kv_lengths is not None:
            diagonal = self.places.diagonal_of_query[query]
        else:
            diagonal = query + self.diagonal
        terms = [key <= diagonal + right] if self.causal or self.window else []
        if self.window:
            terms.append(key >= diagonal - left)
        origin: torch.Tensor | int = 0
        if self.places is not None:
            origin = self.places.origin_of_query[query]
            terms.append(origin == self.places.origin_of_key[key])
        if self.chunk:
            terms.append((diagonal - origin) // self.chunk == (key - origin) // self.chunk)
        if self.block_mask is not None:
            terms.append(self.block_mask[query // _abi.MASK_BLOCK, key // _abi.MASK_BLOCK])
        if self.mask is not None:
            terms.append(self.mask[query, key])
        return functools.reduce(operator.and_, terms)

    def dense_mask(self) -> torch.Tensor:
        """[seq, seq_kv], true where visible."""
        queries = torch.arange(self.seq, device=self.device)
        return self.visible(queries[:, None], torch.arange(self.seq_kv, device=self.device))
