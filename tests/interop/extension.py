"""The Python side of cuda-tensor/examples/extension.rs: DLPack's capsules and protocol."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_float, c_int64, c_size_t, c_void_p, py_object
from typing import Any

# By whether the tensor is versioned. A capsule keeps a pointer to its name, so these must live on.
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}
DELETER_OFFSETS = {False: 56, True: 16}
CUDA = 2

_library = ctypes.CDLL(os.environ["EXTENSION_LIBRARY"])


def _check(result: Any, _function: Any, _arguments: Any) -> Any:
    if not result:
        raise BufferError(_error().decode())
    return result


def _rust(name: str, result: Any, *arguments: Any, can_fail: bool = True) -> Any:
    function = ctypes.CFUNCTYPE(result, *arguments)((f"extension_{name}", _library))
    if can_fail:
        function.errcheck = _check
    return function


def _python(name: str, result: Any, *arguments: Any) -> Any:
    prototype = ctypes.PYFUNCTYPE(result, *arguments)
    return prototype((f"PyCapsule_{name}", ctypes.pythonapi))


_error = _rust("error", c_char_p, can_fail=False)
_full = _rust("full", c_void_p, c_size_t, c_float)
_import = _rust("import", c_void_p, c_void_p, c_bool)
_export = _rust("export", c_void_p, c_void_p, ctypes.POINTER(c_int64), c_bool)
_contiguous = _rust("contiguous", c_void_p, c_void_p)
_fill = _rust("fill", c_bool, c_void_p, c_float)
_device = _rust("device", c_size_t, c_void_p, can_fail=False)
_free = _rust("free", None, c_void_p, can_fail=False)
stream = _rust("stream", c_int64)
synchronize = _rust("synchronize", c_bool)

# Capsules go by address, because a destructor's must not gain a reference.
_Destructor = ctypes.PYFUNCTYPE(None, c_void_p)
_new_capsule = _python("New", py_object, c_void_p, c_char_p, _Destructor)
_is_named = _python("IsValid", ctypes.c_int, c_void_p, c_char_p)
_contents = _python("GetPointer", c_void_p, c_void_p, c_char_p)
_rename = _python("SetName", ctypes.c_int, c_void_p, c_char_p)


def _delete_if_unused(capsule: int) -> None:
    for is_versioned, name in NAMES.items():
        if _is_named(capsule, name):
            managed = _contents(capsule, name)
            deleter = c_void_p.from_address(managed + DELETER_OFFSETS[is_versioned])
            ctypes.cast(deleter, _Destructor)(managed)


_destructor = _Destructor(_delete_if_unused)


class Tensor:
    """A tensor of the extension's, which any `from_dlpack` takes."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __del__(self) -> None:
        _free(self._handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, _device(self._handle)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the tensor is on another device")
        source = self.contiguous() if copy else self
        is_versioned = max_version is not None and max_version[0] >= 1
        number = None if stream is None else c_int64(stream)
        managed = _export(source._handle, number, is_versioned)
        return _new_capsule(managed, NAMES[is_versioned], _destructor)

    def contiguous(self) -> "Tensor":
        return Tensor(_contiguous(self._handle))

    def fill(self, value: float) -> None:
        _fill(self._handle, value)


def full(length: int, value: float) -> Tensor:
    return Tensor(_full(length, value))


def is_versioned(capsule: object) -> bool:
    return bool(_is_named(id(capsule), NAMES[True]))


def from_capsule(capsule: object) -> Tensor:
    versioned = is_versioned(capsule)
    managed = _contents(id(capsule), NAMES[versioned])
    # From here on the deleter is the extension's to call, even if the import fails.
    _rename(id(capsule), USED_NAMES[versioned])
    return Tensor(_import(managed, versioned))


def from_dlpack(source: Any) -> Tensor:
    return from_capsule(source.__dlpack__(stream=stream(), max_version=(1, 1)))
