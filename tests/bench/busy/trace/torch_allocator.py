"""Replays each trace that an argument names in PyTorch's allocator, and prints the figures."""

import json
import sys
from pathlib import Path
from time import perf_counter

import torch


def replay(path: str) -> list[float]:
    """Gives the mean with its free, the p99, and the reserved bytes over the live ones."""
    lines = Path(path).read_text().splitlines()
    steps = [(int(slot), int(size)) for slot, size in map(str.split, lines)]
    stream = torch.cuda.current_stream().cuda_stream
    # These two make no tensor, so they are the shortest way from Python to the allocator.
    alloc = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(2):
        live: dict[int, int] = {}
        allocations: list[float] = []
        freeing = 0.0
        for slot, size in steps:
            if size > 0:
                start = perf_counter()
                address = alloc(size, stream)
                allocations.append(perf_counter() - start)
                live[slot] = address
            elif size == 0:
                address = live.pop(slot)
                start = perf_counter()
                free(address)
                freeing += perf_counter() - start
            else:
                torch.cuda.synchronize()
        for address in live.values():
            free(address)
    memory = torch.cuda.memory_stats()
    return [
        (sum(allocations) + freeing) / len(allocations),
        sorted(allocations)[len(allocations) * 99 // 100],
        memory["reserved_bytes.all.peak"] / memory["requested_bytes.all.peak"],
    ]


if __name__ == "__main__":
    print(json.dumps([replay(path) for path in sys.argv[1:]]))
