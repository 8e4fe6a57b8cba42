// arch: compute_90

extern "C" __global__ void features_cluster(unsigned* blocks) {
    unsigned count;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
    if (blockIdx.x == 0 && threadIdx.x == 0) *blocks = count;
}
