"""DLPack with PyTorch and CuPy, through the example extension."""

import unittest

import cupy
import extension
import torch

LENGTH = 1 << 20
# In clock cycles: about a tenth of a second, far longer than any call here takes.
STALL = 200_000_000
TORCH_TYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{kind}" for kind in ("8_e4m3fn", "8_e5m2", 16, 32, 64)),
    "bfloat16",
    "bool",
]


def stall(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(STALL)


def our_stream():
    return torch.cuda.ExternalStream(extension.stream())


def setUpModule():
    # A kernel's first launch waits for the device, which would hide a missing handshake.
    torch.cuda._sleep(1)
    warm = extension.full(LENGTH, 1.5)
    torch.from_dlpack(warm.contiguous()).clone().fill_(2).eq(2).all().item()


class Both(unittest.TestCase):
    def tearDown(self):
        torch.cuda.synchronize()
        extension.synchronize()


class PyTorch(Both):
    def test_every_type_goes_there_and_back_without_a_copy(self):
        for name in TORCH_TYPES:
            for version in (None, (1, 0)):
                with self.subTest(name=name, version=version):
                    bits = torch.randint(0, 2, (3, 16), dtype=torch.uint8).cuda()
                    theirs = bits.view(getattr(torch, name))
                    stream = extension.stream()
                    capsule = theirs.__dlpack__(stream=stream, max_version=version)
                    self.assertEqual(extension.is_versioned(capsule), bool(version))
                    ours = extension.from_capsule(capsule)
                    back = torch.from_dlpack(ours.__dlpack__(max_version=version))
                    self.assertEqual(back.data_ptr(), theirs.data_ptr())
                    self.assertEqual(back.dtype, theirs.dtype)
                    copy = torch.from_dlpack(ours.contiguous())
                    self.assertTrue(torch.equal(copy.view(torch.uint8), bits))

    def test_views_keep_their_values(self):
        base = torch.arange(120.0, device="cuda").reshape(4, 5, 6)
        views = [base.permute(2, 0, 1), base[1:, ::2, 3], base[2, 3, 4], base[:0]]
        for view in [*views, base[0, 0].expand(3, 6)]:
            with self.subTest(shape=view.shape, strides=view.stride()):
                ours = extension.from_dlpack(view)
                self.assertTrue(torch.equal(torch.from_dlpack(ours), view))
                self.assertTrue(torch.equal(torch.from_dlpack(ours.contiguous()), view))

    def test_our_writes_reach_their_view_and_nothing_else(self):
        theirs = torch.zeros(4, 6, device="cuda")
        extension.from_dlpack(theirs[1:3, ::2]).fill(7)
        extension.synchronize()
        expected = torch.zeros(4, 6)
        expected[1:3, ::2] = 7
        self.assertTrue(torch.equal(theirs.cpu(), expected))

    def test_an_import_waits_for_their_stream(self):
        theirs, side = torch.zeros(LENGTH, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
        stall(side)
        with torch.cuda.stream(side):
            theirs.fill_(3)
            copy = extension.from_dlpack(theirs).contiguous()
        self.assertTrue(torch.from_dlpack(copy).eq(3).all())

    def test_an_export_makes_their_stream_wait_unless_it_declines(self):
        side = torch.cuda.Stream()
        default = torch.cuda.default_stream()
        cases = [(side, side.cuda_stream, 5), (default, 1, 5), (default, None, 5)]
        for stream, number, expected in [*cases, (side, -1, 1)]:
            with self.subTest(number=number), torch.cuda.stream(stream):
                ours, seen = extension.full(LENGTH, 1), torch.empty(LENGTH).cuda()
                torch.cuda.synchronize()
                stall(our_stream())
                ours.fill(5)
                seen.copy_(torch.from_dlpack(ours.__dlpack__(stream=number)))
                self.assertTrue(seen.eq(expected).all())

    def test_stream_zero_is_refused(self):
        with self.assertRaisesRegex(BufferError, "0 is no DLPack stream number"):
            extension.full(4, 1).__dlpack__(stream=0)

    def test_what_we_cannot_take_is_refused(self):
        with self.assertRaisesRegex(BufferError, "host memory"):
            extension.from_capsule(torch.ones(4).__dlpack__())
        with self.assertRaisesRegex(BufferError, "element type"):
            extension.from_dlpack(torch.empty(4, dtype=torch.chalf).cuda())

    def test_their_pinned_memory_is_taken(self):
        theirs = torch.arange(4.0).pin_memory()
        extension.from_capsule(theirs[2:].__dlpack__()).fill(7)
        extension.synchronize()
        self.assertEqual(theirs.tolist(), [0, 1, 7, 7])

    def test_nested_calls_are_captured_and_their_deleters_leave_the_capture_whole(self):
        def transposed(x):
            return torch.from_dlpack(extension.from_dlpack(x.T).contiguous())

        x, graph = torch.rand(64, 32, device="cuda"), torch.cuda.CUDAGraph()
        earlier = transposed(transposed(x))
        with torch.cuda.graph(graph):
            del earlier
            output = transposed(transposed(x)) + 1
        x.uniform_()
        graph.replay()
        self.assertTrue(torch.equal(output, x + 1))

    def test_their_memory_is_released_after_our_work(self):
        before = torch.cuda.memory_allocated()
        ours = extension.from_dlpack(torch.zeros(LENGTH, device="cuda"))
        stall(our_stream())
        ours.fill(1)
        del ours
        self.assertGreater(torch.cuda.memory_allocated(), before)
        torch.cuda.synchronize()
        extension.synchronize()
        self.assertEqual(torch.cuda.memory_allocated(), before)

    def test_our_memory_is_reused_only_after_their_work(self):
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with self.subTest(stream=stream), torch.cuda.stream(stream):
                seen = torch.empty(LENGTH, device="cuda")
                theirs = torch.from_dlpack(extension.full(LENGTH, 1))
                stall(stream)
                seen.copy_(theirs)
                del theirs
                successors = [extension.full(LENGTH, 2) for _ in range(8)]
                self.assertTrue(seen.eq(1).all())
                del successors


class CuPy(Both):
    def test_arrays_go_there_and_back_without_a_copy(self):
        for version in (None, (1, 0)):
            with self.subTest(version=version):
                theirs = cupy.asarray([[1, 2, 3], [4, 5, 6]], dtype="int16")
                stream = extension.stream()
                capsule = theirs.__dlpack__(stream=stream, max_version=version)
                self.assertEqual(extension.is_versioned(capsule), bool(version))
                back = cupy.from_dlpack(extension.from_capsule(capsule))
                self.assertEqual(back.data.ptr, theirs.data.ptr)
                self.assertEqual(back.tolist(), [[1, 2, 3], [4, 5, 6]])

    def test_negative_strides_keep_their_values(self):
        theirs = cupy.asarray([[1, 2, 3], [4, 5, 6]], dtype="float32")[::-1, ::-2]
        ours = extension.from_dlpack(theirs)
        self.assertEqual(cupy.from_dlpack(ours).strides, theirs.strides)
        self.assertEqual(cupy.from_dlpack(ours.contiguous()).tolist(), [[6, 4], [3, 1]])

    def test_an_export_makes_their_stream_wait(self):
        for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds):
            with self.subTest(stream=stream), stream:
                ours = extension.full(16, 1)
                stall(our_stream())
                ours.fill(5)
                self.assertEqual(cupy.from_dlpack(ours).tolist(), [5] * 16)

    def test_their_stream_may_end_before_the_array(self):
        with cupy.cuda.Stream(non_blocking=True):
            theirs = cupy.from_dlpack(extension.full(16, 4))
            cupy.cuda.get_current_stream().synchronize()
        self.assertEqual(theirs.tolist(), [4] * 16)
        del theirs
        self.assertEqual(cupy.from_dlpack(extension.full(2, 1)).tolist(), [1, 1])
