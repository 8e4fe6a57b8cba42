"""The example extension on the emulator, which runs work as late as its ordering allows."""

import os
import subprocess
import sys
import unittest
from ctypes import byref, c_uint64, c_void_p

import producer
from producer import Tensor, call, consume
from torch_extension import fill, full, multiply


def setUpModule():
    producer.start()


class OnlyDLPack:
    """A library that, like JAX, has `__dlpack__` and does not tell its stream."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __array_namespace__(self):
        return self

    def from_dlpack(self, source):
        return type(self)(source)


class BeforeVersions(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


class ExchangeApi(unittest.TestCase):
    def setUp(self):
        Tensor.stream = producer.new_stream()

    def test_the_result_is_the_producers_and_ordered_on_its_stream(self):
        for stream in (Tensor.stream, c_void_p()):
            Tensor.stream = stream
            x = Tensor([2, 2]).write([1, 2, 3, 4])
            product = multiply(multiply(x, x), x)
            self.assertIs(type(product), Tensor)
            self.assertEqual((product.shape, product.read()), ((2, 2), [1, 8, 27, 64]))

    def test_strided_broadcast_and_empty_inputs(self):
        transposed = Tensor([2, 2], [1, 2]).write([1, 2, 3, 4])
        broadcast = Tensor([2, 2], [0, 1]).write([10, 100])
        self.assertEqual(multiply(transposed, broadcast).read(), [10, 300, 20, 400])
        self.assertEqual(multiply(Tensor([0, 3]), Tensor([0, 3])).shape, (0, 3))

    def test_a_call_holds_nothing(self):
        x = Tensor([4]).write([1, 2, 3, 4])
        before = sys.getrefcount(x)
        multiply(x, x)
        self.assertEqual(sys.getrefcount(x), before)

    def test_writing_in_place(self):
        x = Tensor([3])
        fill(x, 5)
        self.assertEqual(x.read(), [5, 5, 5])
        x.managed.flags = producer.READ_ONLY
        self.assertRaisesRegex(ValueError, "read-only", fill, x, 1)
        self.assertRaises(ValueError, fill, Tensor([3], [0]), 1)

    def test_calls_are_captured_with_the_producers_work(self):
        x = Tensor([2, 2], [1, 2]).write([0] * 4)
        graph, instance = c_void_p(), c_void_p()
        # Relaxed, since this producer allocates with cuMemAlloc.
        call("cuStreamBeginCapture_v2", Tensor.stream, 2)
        cube = multiply(multiply(x, x), x)
        call("cuStreamEndCapture", Tensor.stream, byref(graph))
        call("cuGraphInstantiateWithFlags", byref(instance), graph, c_uint64(0))
        for values, cubes in ([1, 2, 3, 4], [1, 27, 8, 64]), ([2] * 4, [8] * 4):
            x.write(values)
            call("cuGraphLaunch", instance, Tensor.stream)
            self.assertEqual(cube.read(), cubes)

    def test_the_producers_stream_is_ours_only_during_a_call(self):
        x = Tensor([1]).write([1])
        multiply(x, x)
        self.assertRaises(ValueError, multiply, x, Tensor([2]))
        call("cuStreamDestroy_v2", Tensor.stream)
        self.assertEqual(consume(full([2], 3)), [3, 3])

    def test_tensors_of_three_libraries_meet(self):
        x = Tensor([2]).write([2, 3])
        self.assertEqual(multiply(x, full([2], 4)).read(), [8, 12])
        self.assertEqual(multiply(x, OnlyDLPack(full([2], 5))).read(), [10, 15])
        self.assertEqual(consume(multiply(full([2], 6), x)), [12, 18])

    def test_a_bad_argument_raises_what_python_would(self):
        good, integers, on_host = Tensor([2]), Tensor([2]), Tensor([2])
        integers.described.code = producer.INT
        on_host.described.device[0] = producer.CPU
        self.assertRaisesRegex(TypeError, "i32, not f32", multiply, good, integers)
        self.assertRaisesRegex(ValueError, "host memory", multiply, good, on_host)
        self.assertRaisesRegex(TypeError, "DLPack, not list", multiply, good, [1, 2])


class Protocol(unittest.TestCase):
    def test_a_producer_without_the_exchange_api_gets_its_own_type_back(self):
        for kind in (OnlyDLPack, BeforeVersions):
            product = multiply(kind(full([3], 2)), kind(full([3], 4)))
            self.assertIs(type(product), kind)
            self.assertEqual(consume(product), [8, 8, 8])

    def test_such_a_producer_is_not_written(self):
        self.assertRaisesRegex(
            TypeError, "its stream", fill, OnlyDLPack(full([1], 0)), 1
        )

    def test_our_tensors_speak_dlpack(self):
        ours = full([2, 3], 1.5)
        self.assertEqual((ours.shape, ours.dtype), ((2, 3), "f32"))
        self.assertEqual(ours.__dlpack_device__(), (producer.CUDA, 0))
        self.assertIn('"dltensor"', repr(ours.__dlpack__()))
        self.assertIn("dltensor_versioned", repr(ours.__dlpack__(max_version=(1, 0))))
        fill(ours, 2)
        self.assertEqual(consume(ours), [2] * 6)
        self.assertRaises(ValueError, ours.__dlpack__, stream=0)
        self.assertRaises(BufferError, ours.__dlpack__, dl_device=(producer.CPU, 0))

    def test_only_a_copy_is_flagged_as_one(self):
        ours = full([2], 1)
        for copy, flags in ((None, 0), (False, 0), (True, producer.IS_COPIED)):
            capsule = ours.__dlpack__(max_version=(1, 0), copy=copy)
            self.assertEqual(producer.flags_of(capsule), flags)

    def test_an_unused_capsule_gives_its_memory_back(self):
        def free_bytes():
            free, total = c_uint64(), c_uint64()
            call("cuMemGetInfo_v2", byref(free), byref(total))
            return free.value

        before = free_bytes()
        for _ in range(40):
            full([4 << 20], 0).__dlpack__(stream=-1)
        self.assertLess(before - free_bytes(), 400 << 20)

    def test_errors_become_fitting_exceptions(self):
        self.assertRaisesRegex(MemoryError, "out of device memory", full, [1 << 40], 0)
        self.assertRaises(OverflowError, full, [1 << 40, 1 << 40], 0)
        self.assertRaises(ValueError, full, [1] * 9, 0)

    def test_importing_does_not_start_cuda(self):
        script = "print('imported'); e.full([1], 0)"
        result = run_fresh(script, CUDA_DRIVER_LIBRARY="/no/such/driver")
        self.assertEqual(result.stdout, "imported\n")
        self.assertRegex(result.stderr, "RuntimeError: .*/no/such/driver")
        script = "print('emulator' in open('/proc/self/maps').read())"
        self.assertEqual(run_fresh(script).stdout, "False\n")


def run_fresh(script, **variables):
    command = [sys.executable, "-c", f"import torch_extension as e\n{script}"]
    options = {"capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(command, env=os.environ | variables, check=False, **options)
