"""Starts NVIDIA's Python bindings on the emulator, and runs a kernel through them."""

import array
import ctypes
from pathlib import Path
from typing import Any

from cuda.bindings import driver


def checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status)
    return values[0] if values else None


def main() -> None:
    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(0))
    name = checked(driver.cuDeviceGetName(64, device))
    assert name.startswith(b"Emulated"), name
    context = checked(driver.cuCtxCreate(None, 0, device))
    ptx = Path(__file__).parent.parent / "src/kernels/general.ptx"
    module = checked(driver.cuModuleLoad(bytes(ptx)))
    increment = checked(driver.cuModuleGetFunction(module, b"test_increment"))

    numbers = array.array("I", range(100))
    size = len(numbers) * numbers.itemsize
    memory = checked(driver.cuMemAlloc(size))
    checked(driver.cuMemcpyHtoD(memory, numbers, size))
    arguments = ((int(memory), len(numbers)), (ctypes.c_void_p, ctypes.c_uint64))
    checked(driver.cuLaunchKernel(increment, 2, 1, 1, 64, 1, 1, 0, 0, arguments, 0))
    checked(driver.cuMemcpyDtoH(numbers, memory, size))
    assert list(numbers) == list(range(1, 101)), numbers
    checked(driver.cuCtxDestroy(context))
    print("outside: cuda-bindings starts and runs a kernel")


if __name__ == "__main__":
    main()
