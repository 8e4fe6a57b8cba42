// line numbers
// Each kernel has one mistake, on the line that names it. All take a buffer and a number.

#define KERNEL(name) extern "C" __global__ void name(int* data, int n)

__device__ __forceinline__ void store(int* data, int i) {
    data[i] = i;  // the store
}

__device__ __forceinline__ void store_up_to(int* data, int i, int last) {
    if (i <= last) store(data, i);  // the inner call
}

KERNEL(overrun) {
    store_up_to(data, blockIdx.x * blockDim.x + threadIdx.x, n);  // the outer call
}

__device__ __noinline__ int load(const int* data, int i) {
    return data[i];  // the load
}

KERNEL(underrun) {
    data[0] = load(data, n);  // the real call
}

KERNEL(misaligned) {
    *reinterpret_cast<int4*>(data + n) = make_int4(n, n, n, n);  // the vector
}

KERNEL(shared_overrun) {
    __shared__ int tile[32];
    __shared__ int neighbour[32];
    neighbour[threadIdx.x] = n;
    tile[threadIdx.x + n] = 1;  // past the tile
    __syncthreads();
    data[threadIdx.x] = tile[31 - threadIdx.x] + neighbour[31 - threadIdx.x];
}

KERNEL(dynamic_overrun) {
    extern __shared__ int room[];
    room[threadIdx.x] = n;  // past the room
}

KERNEL(local_overrun) {
    int own[8];
    for (int i = 0; i < 8; i++) own[i] = data[i];
    data[0] = own[n];  // past the array
}

KERNEL(missing_barrier) {
    __shared__ int tile[64];
    tile[threadIdx.x] = 0;
    __syncthreads();
    tile[threadIdx.x] = threadIdx.x + 1;  // the write
    if (n) __syncthreads();
    data[threadIdx.x] = tile[63 - threadIdx.x];  // the read
}

KERNEL(missing_warp_barrier) {
    __shared__ int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    if (n) __syncwarp();
    data[threadIdx.x] = tile[threadIdx.x ^ 1];  // the neighbour's
}

KERNEL(overwrites_too_early) {
    __shared__ int tile[64];
    tile[threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x < 32) data[threadIdx.x] = tile[threadIdx.x + 32];
    if (n) __syncthreads();
    tile[threadIdx.x] = 2;  // too early
    __syncthreads();
    data[threadIdx.x] += tile[0];
}

KERNEL(blocks_collide) {
    data[threadIdx.x] = 7 + n * blockIdx.x;  // every block
}

KERNEL(widths_collide) {
    if (blockIdx.x == 0) reinterpret_cast<char*>(data)[1] = 2 + n;
    if (blockIdx.x == 1) data[0] = 0x04030201;  // the word
}

KERNEL(adds_without_atomics) {
    data[0] += n;  // the sum
}

KERNEL(unwritten_shared) {
    __shared__ int tile[64];
    if (blockIdx.x == 0 || threadIdx.x < n) tile[threadIdx.x] = 1;
    __syncthreads();
    data[64 * blockIdx.x + threadIdx.x] = tile[63 - threadIdx.x];  // never written
}

KERNEL(unwritten_local) {
    int own[8];
    for (int i = 0; i < n; i++) own[i] = i;
    data[0] = own[data[0] + 5];  // never set
}

KERNEL(skips_a_barrier) {
    if (threadIdx.x < n) __syncthreads();  // only some
    data[threadIdx.x] = 1;
}

KERNEL(leaves_early) {
    if (threadIdx.x >= n) return;
    __syncthreads();
    data[threadIdx.x] = 1;
}

KERNEL(wrong_mask) {
    data[threadIdx.x] = __shfl_sync(n, threadIdx.x, 0);  // the shuffle
}

KERNEL(deadlock) {
    if (threadIdx.x < n) __syncwarp();  // the warp's barrier
    __syncthreads();
    data[threadIdx.x] = 1;
}

KERNEL(spins) {
    while (atomicAdd(data, 0) != n) {}  // for ever
}

KERNEL(counts_for_ever) {
    for (unsigned i = 0; i != n; i += 2) data[0] = i;  // never odd
}

__device__ __noinline__ int descend(int* data, int depth) {
    return depth == 0 ? 0 : data[descend(data, depth - 1)];  // too deep
}

KERNEL(recurses) { data[0] = descend(data, n); }
