// Kernels that use the toolkit's libraries. `cargo xtask outside` compiles them with nvcc.

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

namespace cg = cooperative_groups;

// Subtracts the sum of all elements from each.
extern "C" __global__ void subtract_sum(int* data, int* sum) {
    cg::grid_group grid = cg::this_grid();
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    int part = cg::reduce(warp, data[grid.thread_rank()], cg::plus<int>());
    if (warp.thread_rank() == 0) atomicAdd(sum, part);
    grid.sync();
    data[grid.thread_rank()] -= *sum;
}

// One block of 128 threads sorts 256 elements, and then replaces each with the sum up to it.
extern "C" __global__ void sort_and_scan(int* data) {
    using Sort = cub::BlockRadixSort<int, 128, 2>;
    using Scan = cub::BlockScan<int, 128>;
    __shared__ Sort::TempStorage sorting;
    __shared__ Scan::TempStorage scanning;
    int own[2] = {data[2 * threadIdx.x], data[2 * threadIdx.x + 1]};
    Sort(sorting).Sort(own);
    Scan(scanning).InclusiveSum(own, own);
    data[2 * threadIdx.x] = own[0];
    data[2 * threadIdx.x + 1] = own[1];
}
