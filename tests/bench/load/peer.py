"""Loads each file that standard input names, and prints the seconds and peak MiB."""

import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file


def status_mib(field: str) -> float | None:
    status = Path("/proc/self/status")
    words = status.read_text().split() if status.exists() else []
    return int(words[words.index(field) + 1]) / 1024 if field in words else None


torch.zeros(1, device="cuda")
print("ready", flush=True)
for line in sys.stdin:
    before, start = status_mib("VmRSS:"), time.perf_counter()
    tensors = load_file(line.rstrip("\n"), device="cuda")
    torch.cuda.synchronize()
    seconds, peak = time.perf_counter() - start, status_mib("VmHWM:")
    del tensors
    print(seconds, peak - before if peak and before else "", flush=True)
