#!/bin/sh
# Tries the examples against the real libraries: run.sh DIST
# It needs a GPU, and a python3 with PyTorch, CuPy, NumPy, ml_dtypes, safetensors and transformers.
set -eu

examples=$(cd "${1:?usage: run.sh DIST}/examples" && pwd)
here=$(cd "$(dirname "$0")" && pwd)

# cuBLAS and NCCL come with PyTorch's wheels, under longer names than cudarc looks for.
links=$(mktemp -d)
trap 'rm -rf "$links"' EXIT
packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
for library in "$packages"/nvidia/*/lib/libcublas*.so.* "$packages"/nvidia/*/lib/libnccl.so.*; do
    if [ -e "$library" ]; then
        name=$(basename "$library")
        ln -sf "$library" "$links/$name"
        ln -sf "$library" "$links/${name%%.so.*}.so"
    fi
done

failed=0
for example in cublas nccl; do
    # One machine needs no network but its own loopback.
    NCCL_SOCKET_IFNAME=lo LD_LIBRARY_PATH="$links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
        timeout 120 "$examples/$example" || { echo "the example $example FAILED"; failed=1; }
done
PYTHONPATH="$examples" TOUR="$examples/tour" EXTENSION_LIBRARY="$examples/libextension.so" \
    timeout 300 python3 -B -m unittest discover --verbose --start-directory "$here" || failed=1
exit "$failed"
