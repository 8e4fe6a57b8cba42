// The driver links this in when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// The condition becomes the counter's value, which then falls by one unless it is zero.
extern "C" __global__ void test_count_down(unsigned long long condition, unsigned* counter) {
    cudaGraphSetConditional(condition, *counter);
    if (*counter != 0) *counter -= 1;
}
