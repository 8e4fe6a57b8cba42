"""Writes the PTX that Triton makes of a softmax to the file that is named. Needs no GPU."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


def softmax(source: tl.tensor, target: tl.tensor, columns: tl.tensor) -> None:
    column = tl.arange(0, 512)
    offsets = tl.program_id(0) * columns + column
    row = tl.load(source + offsets, mask=column < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, powers / tl.sum(powers, axis=0), mask=column < columns)


def main() -> None:
    signature = {"source": "*fp32", "target": "*fp32", "columns": "i32"}
    source = triton.compiler.ASTSource(triton.jit(softmax), signature)
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    Path(sys.argv[1]).write_text(kernel.asm["ptx"])


if __name__ == "__main__":
    main()
