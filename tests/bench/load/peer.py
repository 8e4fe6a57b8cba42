"""Loads checkpoints with Python's loaders, for the benchmark to compare with.

The first line of output lists the loaders that are installed. Each line of input has a
loader and a path, and is answered with the seconds, the CPU seconds and the peak MiB.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file

DEVICE = "cuda:0"


@contextmanager
def plain(path: str) -> Iterator[object]:
    yield load_file(path, device=DEVICE)


@contextmanager
def prefetch(path: str, step: int = 1) -> Iterator[object]:
    with safe_open(path, framework="pt", device=DEVICE) as file:
        plan = None if step == 1 else dict.fromkeys(sorted(file.keys())[::step])
        # One thread for each core is about a third faster than its default of 8.
        with file.prefetch(plan, threads=os.cpu_count() or 8) as loader:
            yield dict(loader)


@contextmanager
def fast(path: str, *, direct: bool) -> Iterator[object]:
    from fastsafetensors import SafeTensorsFileLoader

    # By default it reads past the page cache, which would waste a cached file.
    os.environ["FASTSAFETENSORS_ODIRECT"] = str(int(direct))
    loader = SafeTensorsFileLoader(None, DEVICE, nogds=True, disable_cache=False)
    loader.add_filenames({0: [path]})
    buffers = loader.copy_files_to_device()
    yield {name: buffers.get_tensor(name) for name in loader.get_keys()}
    buffers.close()
    loader.close()


def status_mib(field: str) -> float | None:
    status = Path("/proc/self/status")
    words = status.read_text().split() if status.exists() else []
    return int(words[words.index(field) + 1]) / 1024 if field in words else None


LOADERS: dict[str, Callable[[str], AbstractContextManager[object]]] = {"plain": plain}
if hasattr(safe_open, "prefetch"):
    LOADERS["prefetch"] = prefetch
    LOADERS["prefetch_some"] = partial(prefetch, step=2)
if find_spec("fastsafetensors"):
    LOADERS["fastsafetensors"] = partial(fast, direct=False)
    LOADERS["fastsafetensors_direct"] = partial(fast, direct=True)

# The loaders may print, and the answers must stay apart from that.
answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

torch.zeros(1, device=DEVICE)
print(*LOADERS, file=answers)
for line in sys.stdin:
    name, path = line.rstrip("\n").split(" ", 1)
    before = status_mib("VmRSS:")
    cpu_start = time.process_time()
    start = time.perf_counter()
    with LOADERS[name](path):
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        cpu = time.process_time() - cpu_start
    peak = status_mib("VmHWM:")
    print(seconds, cpu, peak - before if peak and before else "", file=answers)
