"""Times PyTorch for the layout benchmark: a case on each line in, its seconds on each line out."""

import json
import math
import sys
import time

import torch

DTYPES = {
    "u8": torch.uint8,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}


def main() -> None:
    """Serves cases of at most the number of bytes in the first argument."""
    data = torch.randint(0, 256, (int(sys.argv[1]),), dtype=torch.uint8, device="cuda")
    output = torch.empty_like(data)
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        case = json.loads(line)
        shape = case["shape"]
        src = data.view(DTYPES[case["from"]])[: math.prod(shape)].view(shape)
        src = src[(slice(1, -1),) * src.dim()] if case["cropped"] else src
        src = src.permute(case["axes"])
        dst = output.view(DTYPES[case["to"]])[: src.numel()].view(src.shape)
        dst.copy_(src)  # The first run pays for the switch between processes.
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(case["repeats"]):
            dst.copy_(src)
        torch.cuda.synchronize()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
