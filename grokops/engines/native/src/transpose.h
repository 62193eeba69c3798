// Converts between examples in lanes, [feature][column], and examples as rows, [example][feature].
#pragma once

#include "simd.h"

// From each pair of STEP-wide groups, takes the first group (with UPPER, the second) of a and of b.
template <int STEP, bool UPPER, int... I>
INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, I...>) {
#define SOURCE (I + (I & STEP ? LANES - STEP : 0) + (UPPER ? STEP : 0))
#if defined(__clang__)
    return __builtin_shufflevector(a, b, SOURCE...);
#else
    return __builtin_shuffle(a, b, Ints{SOURCE...});
#endif
#undef SOURCE
}

template <int STEP = LANES / 2>
INLINE void transpose(Vec* v) {
    constexpr auto lanes = std::make_integer_sequence<int, LANES>();
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i & STEP) continue;
        Vec a = v[i], b = v[i + STEP];
        v[i] = interleave<STEP, false>(a, b, lanes);
        v[i + STEP] = interleave<STEP, true>(a, b, lanes);
    }
    if constexpr (STEP > 1) transpose<STEP / 2>(v);
}

// Calls store(lane, chunk, the chunk-th vector of that example's features) for one column of a
// block. Features past `width` read as zero.
template <int COLUMNS, class Store>
INLINE void to_rows(const Vec* column, int width, Store store) {
    for (int chunk = 0; chunk < vectors_for(width); chunk++, column += LANES * COLUMNS) {
        Vec v[LANES];
        int left = width - chunk * LANES;
        if (left >= LANES) {
            UNROLL for (int i = 0; i < LANES; i++) v[i] = column[i * COLUMNS];
        } else {
            UNROLL for (int i = 0; i < LANES; i++) v[i] = i < left ? column[i * COLUMNS] : Vec{};
        }
        transpose(v);
        UNROLL for (int lane = 0; lane < LANES; lane++) store(lane, chunk, v[lane]);
    }
}

// The reverse of `to_rows`: fills one column of a block from load(lane, chunk).
template <int COLUMNS, class Load>
INLINE void to_lanes(Vec* column, int width, Load load) {
    for (int chunk = 0; chunk < vectors_for(width); chunk++, column += LANES * COLUMNS) {
        Vec v[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) v[lane] = load(lane, chunk);
        transpose(v);
        int left = width - chunk * LANES;
        if (left >= LANES) {
            UNROLL for (int i = 0; i < LANES; i++) column[i * COLUMNS] = v[i];
        } else {
            UNROLL for (int i = 0; i < LANES; i++) if (i < left) column[i * COLUMNS] = v[i];
        }
    }
}

// Writes a whole block to `rows`, [COLUMNS * LANES][vectors_for(width)].
template <int COLUMNS>
void transpose_block(const Vec* block, int width, Vec* rows) {
    const int stride = vectors_for(width);
    for (int c = 0; c < COLUMNS; c++, rows += LANES * stride)
        to_rows<COLUMNS>(block + c, width, [=](int lane, int chunk, Vec v) LAMBDA {
            rows[lane * stride + chunk] = v;
        });
}
