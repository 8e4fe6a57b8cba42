// Marks the SM of each block. A block lingers, so that the grid spreads over every SM it may use.
extern "C" __global__ void mark_sms(unsigned *seen) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    seen[sm] = 1;
    long long start = clock64();
    while (clock64() - start < 20000) {
    }
}
