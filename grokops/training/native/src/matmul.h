// The one register-blocked product behind every forward pass, input gradient and weight gradient.
#pragma once

#include "simd.h"

// Activations saved between the two passes outgrow the cache, and fetching them takes as long as
// the arithmetic. So products, which leave the memory bus idle, pull in the next tile as they go.
struct Prefetch {
    uintptr_t next = 0, end = 0;
    int pace = 0;  // bytes for each step of a product's inner loop
    size_t steps = 0;

    // Spread the range over as many steps as were counted since the last call.
    void aim(const void* start, size_t bytes) {
        pace = int(std::min<size_t>(64, bytes / (steps + 1) + 1));
        next = reinterpret_cast<uintptr_t>(start), end = next + bytes, steps = 0;
    }
};

// For m in [first, rows) and n in [0, N): finish(m, n, start(m, n) + Σ_k a[m·AM + k·ak] b[k·bk + n]).
template <int N, int AM, int M = ACCUMULATORS / N, class Start, class Finish>
INLINE void product(int first, int rows, int depth, const float* a, int ak, const Vec* b, int bk,
                    Prefetch& ahead, Start start, Finish finish) {
    for (; first + M <= rows; first += M) {
        Vec sum[M][N];
        UNROLL for (int m = 0; m < M; m++)
            UNROLL for (int n = 0; n < N; n++) sum[m][n] = start(first + m, n);
        const float* left = a + first * AM;
        const Vec* right = b;
        uintptr_t next = ahead.next;
        const int pace = next < ahead.end ? ahead.pace : 0;
        _Pragma("GCC unroll 2") for (int k = 0; k < depth; k++, left += ak, right += bk) {
            __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
            next += pace;
            UNROLL for (int m = 0; m < M; m++)
                UNROLL for (int n = 0; n < N; n++) sum[m][n] += left[m * AM] * right[n];
        }
        ahead.next = next, ahead.steps += depth;
        UNROLL for (int m = 0; m < M; m++)
            UNROLL for (int n = 0; n < N; n++) finish(first + m, n, sum[m][n]);
    }
    constexpr int FEWER = M > 8 ? 8 : M > 4 ? 4 : M > 2 ? 2 : 1;
    if constexpr (M > 1) product<N, AM, FEWER>(first, rows, depth, a, ak, b, bk, ahead, start, finish);
}

// out[i][j] += Σ_example block[i][example] · rows[example][j], for vectors j of `stride` from
// `from` on. With `lower`, only what covers the lower triangle.
template <int COLUMNS, int N = (ACCUMULATORS >= 16 ? 4 : 2)>
void add_outer_products(const Vec* block, int height, const Vec* rows, int stride, Vec* out,
                        Prefetch& ahead, bool lower = false, int from = 0) {
    for (; from + N <= stride; from += N)
        product<N, COLUMNS * LANES>(
            lower ? from * LANES : 0, height, COLUMNS * LANES, floats(block), 1, rows + from, stride,
            ahead, [](int, int) LAMBDA { return Vec{}; },
            [=](int i, int j, Vec sum) LAMBDA { out[i * stride + from + j] += sum; });
    if constexpr (N > 1)
        if (from < stride)
            add_outer_products<COLUMNS, N / 2>(block, height, rows, stride, out, ahead, lower, from);
}
