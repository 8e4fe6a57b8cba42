#!/bin/sh
# Builds the example extension with maturin, and tests it on the emulator: run.sh VENV
# The virtual environment must have maturin.
set -eu

bin=$(cd "${1:?usage: run.sh VENV}/bin" && pwd)
cd "$(dirname "$0")/../.."
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$bin/maturin" build --quiet --locked --compatibility linux --out "$work" \
    --manifest-path cuda-tensor/examples/torch_extension/Cargo.toml
"$bin/pip" install --quiet --no-index --target "$work/site" "$work"/*.whl
cargo build --quiet --package cuda-emulator
CUDA_DRIVER_LIBRARY="$CARGO_TARGET_DIR/debug/libcuda_emulator.so" PYTHONPATH="$work/site" \
    timeout 300 "$bin/python" -B -m unittest discover --start-directory tests/python
