"""The example of the pyo3 feature, with PyTorch, CuPy and JAX."""

import gc
import importlib.util
import os
import subprocess
import sys
import threading
import time
import unittest

import cupy
import torch
from torch_extension import fill, full, multiply

MIB = 1 << 20
# In clock cycles: about a tenth of a second, far longer than any call here takes.
STALL = 200_000_000


class OldTensor(torch.Tensor):
    """As in PyTorch before 2.10."""

    __dlpack_c_exchange_api__ = None


def rand(*shape):
    return torch.rand(shape, device="cuda")


def used_bytes():
    free, total = torch.cuda.mem_get_info()
    return total - free


def capture(step):
    """The warm-up and the capture that PyTorch's manual shows."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = step()
    return graph, output


def setUpModule():
    # A kernel's first launch waits for the device, which would hide a missing wait.
    torch.cuda._sleep(1)
    warm = rand(64, 64).fill_(2)
    multiply(warm, warm.T).clone().eq(4).all().item()


class PyTorch(unittest.TestCase):
    def tearDown(self):
        torch.cuda.synchronize()

    def test_any_layout_gives_a_tensor_that_pytorch_allocated(self):
        base = rand(6, 8, 10)
        views = [base, base.permute(2, 0, 1), base[1:, ::2, 3], base[2, 3, 4], base[:0]]
        for x in [*views, base[0, 0].expand(3, 10), torch.nn.Parameter(base)]:
            with self.subTest(shape=x.shape, strides=x.stride()):
                y = rand(*x.shape)
                before = torch.cuda.memory_allocated()
                product = multiply(x, y)
                self.assertGreaterEqual(
                    torch.cuda.memory_allocated() - before, product.nbytes
                )
                self.assertTrue(torch.equal(product, x * y))
                del product

    def test_work_is_ordered_on_a_side_stream_without_waiting(self):
        for kind in (torch.Tensor, OldTensor):
            x, side = torch.zeros(64, 64, device="cuda"), torch.cuda.Stream()
            torch.cuda.synchronize()
            with self.subTest(kind=kind), torch.cuda.stream(side):
                torch.cuda._sleep(STALL)
                x.fill_(3)
                product = multiply(x.as_subclass(kind), x.T.as_subclass(kind))
                self.assertFalse(side.query())
                x.fill_(0)
                self.assertTrue(product.eq(9).all())

    def test_writes_reach_their_view_and_nothing_else(self):
        x, expected = torch.zeros(4, 6, device="cuda"), torch.zeros(4, 6)
        fill(x[1:3, ::2], 7)
        expected[1:3, ::2] = 7
        self.assertTrue(torch.equal(x.cpu(), expected))

    def test_a_bad_argument_raises_what_pytorch_would(self):
        x = rand(4)
        self.assertRaises(TypeError, multiply, x, x.double())
        self.assertRaisesRegex(ValueError, "host memory", multiply, x, x.cpu())
        self.assertRaises(ValueError, fill, x.expand(2, 4), 1)

    def test_a_graph_replays_nested_calls_on_new_values(self):
        x = rand(256, 256)
        graph, output = capture(lambda: multiply(multiply(x, x.T), x.T) + 1)
        for _ in range(3):
            x.uniform_()
            graph.replay()
            self.assertTrue(torch.equal(output, x * x.T * x.T + 1))

    def test_a_graph_reuses_our_temporaries_and_gives_them_back(self):
        x = rand(4096, 4096)

        def layers():
            for _ in range(8):
                output = multiply(x, x.T)
            return output

        used = []
        for _ in range(10):
            graph, output = capture(layers)
            graph.replay()
            self.assertTrue(torch.equal(output, x * x.T))
            del graph, output
            torch.cuda.empty_cache()
            # The driver lets go of a graph's memory on a thread of its own.
            time.sleep(0.02)
            used.append(used_bytes())
        self.assertLessEqual(used[-1] - used[1], 2 * x.nbytes, used)

    def test_freeing_our_tensors_leaves_a_capture_whole(self):
        x = rand(16)
        with torch.cuda.stream(torch.cuda.Stream()):
            exports = [torch.from_dlpack(full([32 * MIB], 1)) for _ in range(3)]
        made = []
        # With this much deleted, an allocation waits for the device.
        loader = threading.Thread(target=lambda: made.append(full([MIB + 1], 2)))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = x + 1
            exports.clear()
            loader.start()
            loader.join()
        graph.replay()
        self.assertTrue(torch.equal(output, x + 1))
        self.assertTrue(torch.from_dlpack(made[0]).eq(2).all())

    def test_100_queued_layers_take_no_more_memory_than_pytorchs_own(self):
        def peak(layer):
            gc.collect()
            torch.cuda.empty_cache()
            x, ones = rand(8 * MIB), torch.ones(8 * MIB, device="cuda")
            first = x.clone()
            torch.cuda.synchronize()
            before = used_bytes()
            torch.cuda._sleep(STALL)
            for _ in range(100):
                x = layer(x, ones)
            self.assertFalse(torch.cuda.current_stream().query())
            taken = used_bytes() - before
            self.assertTrue(torch.equal(x, first))
            return taken

        torch.mul(rand(8), rand(8))
        self.assertLessEqual(peak(multiply), peak(torch.mul))

    def test_importing_does_not_start_cuda(self):
        script = (
            "import torch_extension; print('libcuda' in open('/proc/self/maps').read())"
        )
        output = subprocess.check_output([sys.executable, "-c", script], timeout=60)
        self.assertEqual(output, b"False\n")


class CuPy(unittest.TestCase):
    def test_any_layout_on_a_side_stream_gives_an_array(self):
        x = cupy.zeros((2, 3), dtype="float32")
        values = cupy.asarray([[1, 2, 3], [4, 5, 6]], dtype="float32")
        multiply(values, values[::-1, ::-1]).copy()
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as side:
            with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
                torch.cuda._sleep(STALL)
            x[...] = values
            product = multiply(x, x[::-1, ::-1])
            self.assertIsInstance(product, cupy.ndarray)
            self.assertEqual(product.tolist(), [[6, 10, 12], [12, 10, 6]])

    def test_100_queued_layers_hold_no_input(self):
        pool = cupy.get_default_memory_pool()
        x = ones = cupy.asarray([1.0] * MIB, dtype="float32")
        before = pool.total_bytes()
        torch.cuda._sleep(STALL)
        for _ in range(100):
            x = multiply(x, ones)
        self.assertLessEqual(pool.total_bytes() - before, 2 * x.nbytes)
        self.assertTrue((x.get() == 1).all())

    def test_it_takes_our_tensors_and_meets_pytorchs(self):
        ours = cupy.from_dlpack(full([3], 2))
        with torch.cuda.stream(torch.cuda.Stream()):
            product = multiply(torch.full((3,), 4.0, device="cuda"), ours)
            self.assertEqual(product.tolist(), [8, 8, 8])


@unittest.skipUnless(importlib.util.find_spec("jax"), "JAX is not installed")
class Jax(unittest.TestCase):
    def test_arrays_go_there_and_back(self):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        x = jax.numpy.asarray([1.0, 2.0, 3.0])
        product = multiply(x, x)
        self.assertIsInstance(product, jax.Array)
        self.assertEqual(product.tolist(), [1, 4, 9])
