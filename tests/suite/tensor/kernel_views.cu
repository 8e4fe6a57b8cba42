#include "../../../cuda-tensor/src/tensor/cuda_tensor.cuh"

using cuda_tensor::View;

// Copies between any two views of up to four axes that have as many elements.
extern "C" __global__ void copy_in_order(View<int, 4> to, View<const int, 4> from) {
    long long position = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (position < to.size()) to[position] = from[position];
}

// Takes a block for each row, and a thread for each column.
extern "C" __global__ void number(View<int, 2> matrix) {
    matrix(blockIdx.x, threadIdx.x) = 100 * (blockIdx.x + 1) + threadIdx.x;
}
