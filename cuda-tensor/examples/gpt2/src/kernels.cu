// GPT-2's arithmetic, written to be read rather than to be fast. All sums are in f32.
//
// Except in `add` and `gelu`, a block is one warp, and blockIdx.y is the token that it works on.

const unsigned WARP = 32;
const unsigned ALL_LANES = 0xffffffff;

struct bf16 {
    unsigned short bits;
    __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

__device__ float warp_sum(float x) {
    for (unsigned step = WARP / 2; step > 0; step /= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

__device__ float warp_max(float x) {
    for (unsigned step = WARP / 2; step > 0; step /= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

extern "C" __global__ void add(float* sum, const float* x, size_t len) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) sum[i] += x[i];
}

extern "C" __global__ void gelu(float* x, size_t len) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) x[i] *= 0.5f * (1 + tanhf(0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
}

extern "C" __global__ void layer_norm(float* y, const float* x, const float* weight, const float* bias,
                                      size_t width, float epsilon) {
    x += blockIdx.y * width;
    y += blockIdx.y * width;
    float sum = 0, squares = 0;
    for (size_t i = threadIdx.x; i < width; i += WARP) sum += x[i];
    float mean = warp_sum(sum) / width;
    for (size_t i = threadIdx.x; i < width; i += WARP) squares += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrtf(warp_sum(squares) / width + epsilon);
    for (size_t i = threadIdx.x; i < width; i += WARP) y[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

// blockIdx.x is the output, and so the row of `weight`. The bias may be null.
template <class Weight>
__device__ void linear(float* y, const float* x, const Weight* weight, const float* bias, size_t inputs) {
    x += blockIdx.y * inputs;
    weight += blockIdx.x * inputs;
    float sum = 0;
    for (size_t i = threadIdx.x; i < inputs; i += WARP) sum += x[i] * weight[i];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) y[(size_t)blockIdx.y * gridDim.x + blockIdx.x] = bias ? sum + bias[blockIdx.x] : sum;
}

extern "C" __global__ void linear_f32(float* y, const float* x, const float* weight, const float* bias, size_t inputs) {
    linear(y, x, weight, bias, inputs);
}

extern "C" __global__ void linear_bf16(float* y, const float* x, const bf16* weight, const float* bias, size_t inputs) {
    linear(y, x, weight, bias, inputs);
}

// blockIdx.x is the head. A row of `qkv` is a token's query, key and value, and a row of `cache` is a key
// and a value. The token's position is read from memory, so that one graph serves every step.
extern "C" __global__ void attention(float* y, const float* qkv, const unsigned* positions, const float* cache,
                                     const unsigned* page_table, unsigned page_len, size_t width) {
    extern __shared__ float scores[];
    unsigned head_len = width / gridDim.x, head = blockIdx.x * head_len;
    unsigned seen = positions[blockIdx.y] + 1;
    const float* query = qkv + blockIdx.y * 3 * width + head;
    auto key = [&](unsigned at) { return cache + (page_table[at / page_len] * page_len + at % page_len) * 2 * width + head; };

    float highest = -3.4e38f, total = 0;
    for (unsigned at = threadIdx.x; at < seen; at += WARP) {
        float product = 0;
        for (unsigned i = 0; i < head_len; i++) product += query[i] * key(at)[i];
        scores[at] = product / sqrtf(head_len);
        highest = fmaxf(highest, scores[at]);
    }
    highest = warp_max(highest);
    for (unsigned at = threadIdx.x; at < seen; at += WARP) total += scores[at] = expf(scores[at] - highest);
    total = warp_sum(total);
    __syncthreads();

    for (unsigned i = threadIdx.x; i < head_len; i += WARP) {
        float sum = 0;
        for (unsigned at = 0; at < seen; at++) sum += scores[at] * key(at)[width + i];
        y[blockIdx.y * width + head + i] = sum / total;
    }
}
