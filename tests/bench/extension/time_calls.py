"""Times the example extension and torch.mul in turn, and prints the median seconds of a call."""

import statistics
import time
from collections.abc import Callable

import torch
from torch_extension import multiply

LENGTH = 1024
CALLS = 2000
ROUNDS = 25


def seconds(function: Callable[..., object], x: object, y: object) -> float:
    """One call's share of a run of calls and the wait for them."""
    start = time.perf_counter()
    for _ in range(CALLS):
        function(x, y)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    """Prints a line for the default stream and one for a side stream."""
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            x, y = torch.rand(2, LENGTH, device="cuda")
            if not torch.equal(multiply(x, y), torch.mul(x, y)):
                raise SystemExit("the products differ")
            rounds = [
                (seconds(multiply, x, y), seconds(torch.mul, x, y))
                for _ in range(ROUNDS)
            ]
        print(*(statistics.median(times) for times in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
