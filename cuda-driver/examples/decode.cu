// A toy recurrent model. It uses integers, so that the host can check each token exactly.

extern "C" __global__ void decode_embed(unsigned* state, const unsigned* token, unsigned width) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < width) state[i] += *token + i;
}

extern "C" __global__ void decode_layer(unsigned* output, const unsigned* input,
                                        const unsigned* weights, unsigned width) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < width) output[i] = input[i] * weights[i] + (input[(i + 1) % width] >> 3);
}

// One thread picks the position of the first largest value.
extern "C" __global__ void decode_sample(unsigned* token, const unsigned* state, unsigned width) {
    unsigned best = 0;
    for (unsigned i = 1; i < width; i++)
        if (state[i] > state[best]) best = i;
    *token = best;
}
