"""What PyTorch's allocators have to say."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch

_UNIT_BYTES = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


@dataclass
class Usage:
    """Both count from the start of the block that was tracked."""

    peak_bytes: int = 0
    kept_bytes: int = 0


@contextmanager
def _track_cuda() -> Iterator[Usage]:
    # Requested bytes, since the size of the blocks depends on what earlier cases left in the cache.
    # The cudaMallocAsync back end does not count them.
    counter = "requested_bytes" if torch.cuda.get_allocator_backend() == "native" else "allocated_bytes"
    usage = Usage()
    torch.cuda.reset_peak_memory_stats()
    start = torch.cuda.memory_stats().get(f"{counter}.all.current", 0)
    try:
        yield usage
    finally:
        stats = torch.cuda.memory_stats()
        usage.peak_bytes = stats.get(f"{counter}.all.peak", 0) - start
        usage.kept_bytes = max(0, stats.get(f"{counter}.all.current", 0) - start)


@contextmanager
def _track_cpu() -> Iterator[Usage]:
    # The CPU allocator keeps no statistics, but reports each allocation and release to the profiler.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs an error about finding no GPU
    usage = Usage()
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        yield usage
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    levels = list(itertools.accumulate((event.nbytes() for event in events), initial=0))
    usage.peak_bytes = max(levels)
    usage.kept_bytes = max(0, levels[-1])


def track(device: torch.device) -> AbstractContextManager[Usage]:
    return _track_cuda() if device.type == "cuda" else _track_cpu()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    )


def refused_bytes(error: BaseException) -> int:
    """The size of the allocation that failed, which PyTorch gives only in its message."""
    match = re.search(r"tried to allocate ([\d.]+) (bytes|[KMG]iB)", str(error), re.IGNORECASE)
    return round(float(match[1]) * _UNIT_BYTES[match[2]]) if match else 0
