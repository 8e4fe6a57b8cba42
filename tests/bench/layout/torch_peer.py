"""Times PyTorch for the layout benchmark.

Each line in is `METHOD REPEATS CASE`, with a case in the notation of case.rs.
Each line out is the seconds of all repeats.
"""

import functools
import math
import os
import sys
import time
from collections.abc import Callable

import torch

DTYPES = {
    "u8": torch.uint8,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}


class Case:
    """A case's random sources, and its work on them."""

    def __init__(self, line: str) -> None:
        _, source, result, lens, *steps = line.split()
        self.dtype = DTYPES[result]
        self.steps = [
            (kind, numbers(rest)) for kind, rest in (step.split(":") for step in steps)
        ]
        self.named = dict(self.steps)
        axis, count = self.named.get("cat") or self.named.get("stack") or (0, 1)
        self.sources = []
        for part in range(count):
            shape = numbers(lens)
            if "uneven" in self.named:
                shape[axis] -= part % self.named["uneven"][0]
            size = math.prod(shape) * DTYPES[source].itemsize
            data = torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda")
            self.sources.append(data.view(DTYPES[source]).view(shape).detach())

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """Applies the steps. PyTorch has no flipped views, so a flip copies."""
        for kind, values in self.steps:
            if kind == "permute":
                tensor = tensor.permute(values)
            elif kind == "flip":
                tensor = tensor.flip(values)
            elif kind == "broadcast":
                tensor = tensor.expand(values)
            elif kind in ("slice", "fill"):
                axis, start, end, step = values
                tensor = tensor[(slice(None),) * axis + (slice(start, end, step),)]
        return tensor

    def work(self, *sources: torch.Tensor) -> torch.Tensor | None:
        """Makes a new row-major tensor, or fills the source."""
        if "cat" in self.named:
            return torch.cat(sources, self.named["cat"][0])
        if "stack" in self.named:
            return torch.stack(sources, self.named["stack"][0])
        view = self.view(sources[0])
        if "fill" in self.named:
            view.fill_(1)
            return None
        return view.to(self.dtype, memory_format=torch.contiguous_format).contiguous()


def numbers(text: str) -> list[int]:
    """Reads `1,2,3`."""
    return [int(number) for number in text.split(",")]


def timed(work: Callable[[], object], repeats: int) -> float:
    """The seconds of `repeats` runs, until the device has finished."""
    work()  # The first run pays for the switch between processes.
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


@functools.lru_cache(maxsize=1)
def eager_work(method: str, line: str) -> Callable[[], object]:
    """A join, or a copy into a tensor that exists."""
    case = Case(line)
    if method == "join":
        kind = "cat" if "cat" in case.named else "stack"
        return functools.partial(
            getattr(torch, kind), case.sources, case.named[kind][0]
        )
    view = case.view(case.sources[0])
    pad, width = case.named.get("pad", [0])[0], view.shape[-1]
    shape = (*view.shape[:-1], width + 2 * pad)
    result = torch.empty(shape, dtype=case.dtype, device="cuda")[..., pad : pad + width]
    if "flip" in case.named:
        return lambda: result.copy_(case.view(case.sources[0]))
    return lambda: result.copy_(view)


@functools.cache
def graphs(line: str, repeats: int) -> tuple[Case, list[torch.cuda.CUDAGraph]]:
    """Graphs of `repeats` runs, eager and compiled, and the case that they read."""
    case, captured = Case(line), []
    torch.compiler.reset()
    for work in (case.work, torch.compile(case.work, dynamic=False, fullgraph=True)):
        work(*case.sources)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                work(*case.sources)
        captured.append(graph)
    return case, captured


def main() -> None:
    """Serves the methods `copy` and `join` (eager), and `replay` (the better graph)."""
    torch.cuda.init()
    print(torch.__version__, flush=True)
    for request in sys.stdin:
        method, count, line = request.split(maxsplit=2)
        if method == "replay":
            seconds = min(timed(one.replay, 1) for one in graphs(line, int(count))[1])
        else:
            seconds = timed(eager_work(method, line), int(count))
        print(seconds, flush=True)
    os._exit(0)  # PyTorch takes seconds to shut down.


if __name__ == "__main__":
    main()
