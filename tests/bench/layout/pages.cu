// The least that copying scattered pages takes: no checks, and pages of whole aligned words.

struct Page {
    uint4* dst;
    const uint4* src;
};

extern "C" __global__ void copy_pages(const Page* pages, unsigned count, unsigned words) {
    constexpr unsigned IN_FLIGHT = 4;
    for (unsigned index = blockIdx.x; index < count; index += gridDim.x) {
        const Page page = pages[index];
        for (unsigned first = threadIdx.x; first < words; first += IN_FLIGHT * blockDim.x) {
            uint4 loaded[IN_FLIGHT] = {};
#pragma unroll
            for (unsigned i = 0; i < IN_FLIGHT; i++)
                if (first + i * blockDim.x < words) loaded[i] = page.src[first + i * blockDim.x];
#pragma unroll
            for (unsigned i = 0; i < IN_FLIGHT; i++)
                if (first + i * blockDim.x < words) page.dst[first + i * blockDim.x] = loaded[i];
        }
    }
}
