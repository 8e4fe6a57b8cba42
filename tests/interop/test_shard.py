"""Sliced and cast loads against PyTorch's, and what we save in Python's safetensors."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

SHARD = Path(os.environ["TOUR"]).with_name("shard")
RANK = 1
RANKS = 3
ONLY_MOVED = [
    torch.complex64,
    torch.float8_e8m0fnu,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float4_e2m1fn_x2,
]


def bytes_of(tensor):
    return tensor.contiguous().view(torch.uint8)


class Shard(unittest.TestCase):
    def test_each_axis_equals_pytorch(self):
        torch.manual_seed(1)
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        tensors = {"weight": torch.randn(5003, 770), "bias": torch.randn(770)}
        for dtype in ONLY_MOVED:
            bits = torch.randint(256, (10, 64), dtype=torch.uint8)
            tensors[str(dtype)] = bits.view(dtype)
        save_file(tensors, folder / "model.safetensors")

        for axis in (0, 1):
            out = folder / "out.safetensors"
            arguments = [SHARD, folder, axis, RANK, RANKS, out]
            subprocess.run(map(str, arguments), timeout=120, check=True)
            saved = load_file(out)
            self.assertEqual(saved.keys(), tensors.keys())
            for name, whole in tensors.items():
                is_cut = whole.dim() == 2
                part = whole.tensor_split(RANKS, axis)[RANK] if is_cut else whole
                part = part.bfloat16() if part.dtype == torch.float32 else part
                self.assertEqual(saved[name].dtype, part.dtype)
                self.assertTrue(bytes_of(saved[name]).equal(bytes_of(part)), name)
