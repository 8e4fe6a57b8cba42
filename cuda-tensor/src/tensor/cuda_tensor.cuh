// The kernel's side of `kernel_view()` and `kernel_view_mut()`. It needs no other header.
#pragma once

#if !defined(_MSC_VER) && __cplusplus < 201103L
#error "cuda_tensor.cuh needs C++11 or later: pass --std=c++17"
#endif

namespace cuda_tensor {

// A tensor with Rank axes and any strides. Take a `View<const T, Rank>` to read, and a
// `View<T, Rank>` to write. Indices are not checked.
template <class T, int Rank>
struct View {
    static_assert(1 <= Rank && Rank <= 8, "a view has from 1 to 8 axes");

    // The element whose indices are all zero.
    T* data;
    long long shape[Rank];
    // In elements. A stride may be zero or negative.
    long long strides[Rank];

    // The number of elements.
    __device__ long long size() const {
        long long count = 1;
#pragma unroll
        for (int axis = 0; axis < Rank; axis++) count *= shape[axis];
        return count;
    }

    // The element at one index for each axis: `image(y, x, channel)`.
    template <class... Index>
    __device__ T& operator()(Index... index) const {
        static_assert(sizeof...(Index) == Rank, "give one index for each axis");
        const long long indices[] = {static_cast<long long>(index)...};
        long long offset = 0;
#pragma unroll
        for (int axis = 0; axis < Rank; axis++) offset += indices[axis] * strides[axis];
        return data[offset];
    }

    // The element at this position in row-major order, which is less than `size()`. It costs a
    // division for each axis after the first, except for those of length 1.
    __device__ T& operator[](long long position) const {
        long long offset = 0;
#pragma unroll
        for (int axis = Rank - 1; axis > 0; axis--) {
            if (shape[axis] == 1) continue;
            const long long outer = position / shape[axis];
            offset += (position - outer * shape[axis]) * strides[axis];
            position = outer;
        }
        return data[offset + position * strides[0]];
    }
};

}  // namespace cuda_tensor
