// The one register-blocked product behind every forward pass, input gradient and weight gradient.
#pragma once

#include "simd.h"

// The activations saved for the backward pass outgrow the cache, and fetching them takes as long as
// the arithmetic. Matrix products leave the memory bus idle, so they prefetch the next tile.
struct Prefetch {
    uintptr_t next = 0, end = 0;
    int pace = 0;  // bytes for each step of a product's inner loop
    size_t steps = 0;

    // Sets the range to prefetch, spread over as many steps as were counted since the last call.
    void aim(const void* start, size_t bytes) {
        pace = int(std::min<size_t>(64, bytes / (steps + 1) + 1));
        next = reinterpret_cast<uintptr_t>(start), end = next + bytes, steps = 0;
    }
};

// A product reads its left matrix in panels of rows. Panels are as high as the registers allow, and
// lower for the rows that are left over.
constexpr int panel_height(int columns) { return std::min(ACCUMULATORS / columns, 12); }
constexpr int lower_panel(int height) { return height > 8 ? 8 : height > 4 ? 4 : height > 2 ? 2 : 1; }

// A panel of 2 rows leaves the multipliers idle, so the last 8 rows are split 4 + 4, not 6 + 2.
constexpr bool panel_fits(int height, int rows_left) {
    return rows_left >= height && !(height % 3 == 0 && rows_left == 2 * lower_panel(height));
}

// Lays out a left matrix in the order in which a product with `columns` vectors reads it.
template <class Element>
void pack(int rows, int depth, int columns, float* __restrict out, Element element) {
    for (int first = 0, height = panel_height(columns); first < rows; first += height) {
        while (!panel_fits(height, rows - first)) height = lower_panel(height);
        for (int k = 0; k < depth; k++)
            for (int m = 0; m < height; m++) *out++ = element(first + m, k);
    }
}

constexpr int PACKED = 0;

// For m in [first, rows) and n in [0, N): finish(m, n, start(m, n) + Σ_k a[m][k] b[k·bk + n]).
// The rows of `a` lie STRIDE apart, unless it is PACKED.
template <int N, int STRIDE, int M = panel_height(N), class Start, class Finish>
INLINE void product(int first, int rows, int depth, const float* a, const Vec* b, int bk,
                    Prefetch& ahead, Start start, Finish finish) {
    constexpr int NEXT_ROW = STRIDE == PACKED ? 1 : STRIDE, NEXT_K = STRIDE == PACKED ? M : 1;
    for (; panel_fits(M, rows - first); first += M) {
        Vec sum[M][N];
        UNROLL for (int m = 0; m < M; m++)
            UNROLL for (int n = 0; n < N; n++) sum[m][n] = start(first + m, n);
        const float* left = a + first * (STRIDE == PACKED ? depth : STRIDE);
        const Vec* right = b;
        auto accumulate = [&]() LAMBDA {
            UNROLL for (int m = 0; m < M; m++)
                UNROLL for (int n = 0; n < N; n++) sum[m][n] += left[m * NEXT_ROW] * right[n];
            left += NEXT_K, right += bk;
        };
        if (uintptr_t next = ahead.next; next < ahead.end) {
            const int pace = ahead.pace;
            _Pragma("GCC unroll 2") for (int k = 0; k < depth; k++, next += pace) {
                __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
                accumulate();
            }
            ahead.next = next;
        } else {  // with AVX2, issuing instructions is as much the limit as multiplying
            _Pragma("GCC unroll 4") for (int k = 0; k < depth; k++) accumulate();
        }
        ahead.steps += depth;
        UNROLL for (int m = 0; m < M; m++)
            UNROLL for (int n = 0; n < N; n++) finish(first + m, n, sum[m][n]);
    }
    if constexpr (M > 1) product<N, STRIDE, lower_panel(M)>(first, rows, depth, a, b, bk, ahead, start, finish);
}

// out[i][j] += Σ_example block[i][example] · rows[example][j], for the vectors j in [from, stride).
// With `lower`, only the blocks that cover the lower triangle are computed.
template <int COLUMNS, int N = (ACCUMULATORS >= 16 ? 4 : 2)>
void add_outer_products(const Vec* block, int height, const Vec* rows, int stride, Vec* out,
                        Prefetch& ahead, bool lower = false, int from = 0) {
    for (; from + N <= stride; from += N)
        product<N, COLUMNS * LANES>(
            lower ? from * LANES : 0, height, COLUMNS * LANES, floats(block), rows + from, stride, ahead,
            [=](int i, int j) LAMBDA {
                if (j * sizeof(Vec) % 64 == 0) __builtin_prefetch(out + i * stride + from + j);
                return Vec{};
            },
            [=](int i, int j, Vec sum) LAMBDA { out[i * stride + from + j] += sum; });
    if constexpr (N > 1)
        if (from < stride)
            add_outer_products<COLUMNS, N / 2>(block, height, rows, stride, out, ahead, lower, from);
}
