"""A small array library with DLPack's C exchange API, on the driver that the extension uses."""

import ctypes
import math
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, ClassVar

CPU, CUDA = 1, 2
INT, FLOAT = 0, 2
READ_ONLY = 1
IS_COPIED = 2

_driver = ctypes.CDLL(os.environ["CUDA_DRIVER_LIBRARY"])


def call(name: str, *arguments: object) -> None:
    """Calls the driver, which must succeed."""
    if status := getattr(_driver, name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def start() -> None:
    """Makes the primary context current."""
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)


def new_stream() -> c_void_p:
    """A stream that does not wait for the legacy one."""
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), 1)
    return stream


def download(address: int, length: int, stream: c_void_p) -> list[float]:
    """Reads floats in the order of one stream alone."""
    values = (ctypes.c_float * length)()
    size = c_size_t(4 * length)
    call("cuMemcpyDtoHAsync_v2", values, c_uint64(address), size, stream)
    call("cuStreamSynchronize", stream)
    return list(values)


class DLTensor(ctypes.Structure):
    """DLPack's description of a tensor."""

    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    """DLPack's versioned tensor. Its context is the `Tensor`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.py_object),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class Tensor:
    """Four-byte elements whose work is on `Tensor.stream`. The memory is never freed."""

    stream: ClassVar[c_void_p] = c_void_p()
    __dlpack_c_exchange_api__: ClassVar[object]

    def __init__(self, shape: Sequence[int], strides: Sequence[int] = ()) -> None:
        self.shape = tuple(shape)
        address = c_uint64()
        call("cuMemAlloc_v2", byref(address), c_size_t(4 * math.prod(shape) + 4))
        axes = c_int64 * len(shape)
        self.described = DLTensor(address, (CUDA, 0), len(shape), FLOAT, 32, 1)
        self.described.shape = axes(*shape)
        self.described.strides = axes(*strides) if strides else None
        self.managed = Managed((1, 2), self, None, 0, self.described)

    def write(self, values: Sequence[float]) -> "Tensor":
        """Queues an upload to the start of its memory."""
        array = (ctypes.c_float * len(values))(*values)
        address, size = c_uint64(self.described.data), c_size_t(4 * len(values))
        call("cuMemcpyHtoDAsync_v2", address, array, size, Tensor.stream)
        return self

    def read(self) -> list[float]:
        """Its memory, whatever the strides."""
        return download(self.described.data, math.prod(self.shape), Tensor.stream)


_allocated: list[Tensor] = []


def _allocate(prototype: Any, out: Any, _context: int, _set_error: int) -> None:
    _allocated.append(Tensor(prototype[0].shape[: prototype[0].ndim]))
    _manage(_allocated[-1], out)


def _manage(tensor: Tensor, out: Any) -> None:
    out[0] = ctypes.addressof(tensor.managed)


def _wrap(managed: Any, out: Any) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(managed[0].context))
    out[0] = id(managed[0].context)


def _describe(tensor: Tensor, out: Any) -> None:
    out[0] = tensor.described


def _current_stream(_kind: int, _device: int, out: Any) -> None:
    out[0] = Tensor.stream


def _entry(function: Callable[..., None], *parameters: Any) -> Any:
    def succeed(*arguments: Any) -> int:
        function(*arguments)
        return 0

    return ctypes.PYFUNCTYPE(c_int, *parameters)(succeed)


_Out = POINTER(c_void_p)
_entries = [
    _entry(_allocate, POINTER(DLTensor), _Out, c_void_p, c_void_p),
    _entry(_manage, ctypes.py_object, _Out),
    _entry(_wrap, POINTER(Managed), _Out),
    _entry(_describe, ctypes.py_object, POINTER(DLTensor)),
    _entry(_current_stream, c_int32, c_int32, _Out),
]
# Version 1.2, no older table, and the functions.
_table = (c_void_p * 7)(
    1 | 2 << 32, None, *(ctypes.cast(e, c_void_p) for e in _entries)
)
_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
Tensor.__dlpack_c_exchange_api__ = _new_capsule(("PyCapsule_New", ctypes.pythonapi))(
    _table, _NAME, None
)


def contents(capsule: object, name: bytes) -> int:
    """The address that a capsule of this name holds."""
    pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def flags_of(capsule: object) -> int:
    """The flags of a versioned tensor."""
    return int(Managed.from_address(contents(capsule, b"dltensor_versioned")).flags)


def consume(source: Any) -> list[float]:
    """Reads a contiguous tensor of another library through `__dlpack__`, on a new stream."""
    stream = new_stream()
    capsule = source.__dlpack__(stream=stream.value)
    tensor = DLTensor.from_address(contents(capsule, b"dltensor"))
    return download(tensor.data, math.prod(tensor.shape[: tensor.ndim]), stream)
