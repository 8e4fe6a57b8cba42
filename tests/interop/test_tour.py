"""The tour, on files that Python's safetensors and NumPy write. It needs no PyTorch and no GPU."""

import json
import os
import pickle
import pty
import subprocess
import tempfile
import unittest
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

TOUR = os.environ["TOUR"]
NUMPY_TYPES = {
    "bool": np.bool_,
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "c64": np.complex64,
}
TYPES = NUMPY_TYPES | {
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
RANDOM = np.random.default_rng(1)


def random(dtype, *shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    bits = RANDOM.integers(0, 2 if dtype is np.bool_ else 256, size, dtype=np.uint8)
    return bits.view(dtype).reshape(shape)


def line(name, array):
    native = array.astype(array.dtype.newbyteorder("=")) if is_big(array) else array
    crc = zlib.crc32(native.tobytes(order="C"))
    return f"{name} {NAMES[native.dtype]} {list(array.shape)} {crc:08x}"


def is_big(array):
    return array.dtype.byteorder == ">"


def tour(path, stderr=subprocess.PIPE):
    return subprocess.run(
        [TOUR, path], stdout=subprocess.PIPE, stderr=stderr, timeout=120, check=False
    )


class Tour(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_checksums(self, path, arrays):
        result = tour(path)
        self.assertEqual(result.returncode, 0, result.stderr)
        expected = [line(name, arrays[name]) for name in sorted(arrays)]
        self.assertEqual(result.stdout.decode().splitlines(), expected)
        self.assertNotIn(b"\r", result.stderr, "no bar without a terminal")

    def test_a_checkpoint_of_every_type(self):
        arrays = {name: random(dtype, 3, 5, 7) for name, dtype in TYPES.items()}
        arrays["scalar"] = random("float32")
        arrays["empty"] = random("int64", 0, 3)
        arrays["größe.権重"] = random("uint8", 11)
        arrays["large"] = random("float16", 70_000, 1001)
        path = self.folder / "model.safetensors"
        save_file(arrays, path, metadata={"format": "np"})
        self.assert_checksums(path, arrays)

    def test_a_sharded_checkpoint(self):
        arrays = {f"layer.{n}": random("float32", 100 + n, 300) for n in range(6)}
        files = {name: f"part-{n % 2}.safetensors" for n, name in enumerate(arrays)}
        for file in set(files.values()):
            part = {name: arrays[name] for name in arrays if files[name] == file}
            save_file(part, self.folder / file)
        index = self.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
        self.assert_checksums(index, arrays)
        self.assert_checksums(self.folder, arrays)

    def test_an_archive_stored_and_compressed(self):
        arrays = {name: random(dtype, 3, 5) for name, dtype in NUMPY_TYPES.items()}
        arrays["large"] = np.asfortranarray(random("int16", 3000, 1501))
        for save in (np.savez, np.savez_compressed):
            save(self.folder / "arrays.npz", **arrays)
            self.assert_checksums(self.folder / "arrays.npz", arrays)

    def test_an_array_in_fortran_order_and_big_endian(self):
        array = np.asfortranarray(random("int32", 30, 50, 70).astype(">i4"))
        np.save(self.folder / "array.npy", array)
        self.assert_checksums(self.folder / "array.npy", {"array": array})

    def test_a_bad_file_gives_one_line(self):
        path = self.folder / "model.safetensors"
        save_file({"a": random("uint8", 9), "z": np.ones(2, np.complex64)}, path)
        cases = {
            "twice": path.read_bytes().replace(b'"z"', b'"a"'),
            "truncated": path.read_bytes()[:-1],
            "pickle": pickle.dumps({"a": [1, 2]}),
        }
        for cause, contents in cases.items():
            with self.subTest(cause):
                path.write_bytes(contents)
                result = tour(path)
                self.assertEqual((result.returncode, result.stdout), (1, b""))
                self.assertRegex(result.stderr.decode(), rf"\Aerror: .*{cause}.*\n\Z")

    def test_a_terminal_gets_a_progress_bar(self):
        np.save(self.folder / "array.npy", random("uint8", 100))
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.assertEqual(tour(self.folder / "array.npy", terminal).returncode, 0)
        os.set_blocking(screen, False)
        self.assertIn(b"#] 100%", os.read(screen, 4096))
