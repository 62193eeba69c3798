// Attention over two tokens: each head gives v1 + σ(q·(k0 − k1)/√d) (v0 − v1).
#pragma once

#include "simd.h"

// q and v are [width][BOTH]; k is the difference k0 − k1, [width][HALF].
struct Projections { Vec *q, *k, *v; };

// Writes each head's σ to `weights`, [heads][BOTH], and the result to `mixed`, [width][BOTH].
inline void attend(Projections in, int width, int heads, Vec* weights, Vec* mixed) {
    const int size = width / heads;
    const float scale = LOG2_E / std::sqrt(float(size));
    for (int h = 0; h < heads; h++) {
        Vec score[BOTH] = {};
        for (int i = h * size; i < (h + 1) * size; i++)
            UNROLL for (int c = 0; c < BOTH; c++) score[c] += in.q[i * BOTH + c] * in.k[i * HALF + c % HALF];
        UNROLL for (int c = 0; c < BOTH; c++) {
            Vec e = exp2_negative(magnitude(score[c]) * -scale);
            weights[h * BOTH + c] = select(score[c] > 0.0f, splat(1), e) / (1.0f + e);
        }
    }
    for (int h = 0; h < heads; h++)
        for (int i = h * size; i < (h + 1) * size; i++)
            UNROLL for (int c = 0; c < HALF; c++) {
                Vec second = in.v[i * BOTH + HALF + c], gap = in.v[i * BOTH + c] - second;
                mixed[i * BOTH + c] = second + weights[h * BOTH + c] * gap;
                mixed[i * BOTH + HALF + c] = second + weights[h * BOTH + HALF + c] * gap;
            }
}

// Overwrites q, k and v with their gradients.
inline void attend_backward(Projections io, int width, int heads, const Vec* weights, const Vec* dmixed) {
    const int size = width / heads;
    const float scale = 1 / std::sqrt(float(size));
    for (int h = 0; h < heads; h++)
        for (int c = 0; c < HALF; c++) {
            Vec w0 = weights[h * BOTH + c], w1 = weights[h * BOTH + HALF + c], ds0 = {}, ds1 = {};
            for (int i = h * size; i < (h + 1) * size; i++) {
                const int first = i * BOTH + c, second = first + HALF;
                Vec gap = io.v[first] - io.v[second], d0 = dmixed[first], d1 = dmixed[second];
                ds0 += d0 * gap, ds1 += d1 * gap;
                Vec dv0 = d0 * w0 + d1 * w1;
                io.v[first] = dv0, io.v[second] = d0 + d1 - dv0;
            }
            ds0 *= w0 * (1.0f - w0) * scale, ds1 *= w1 * (1.0f - w1) * scale;
            for (int i = h * size; i < (h + 1) * size; i++) {
                const int first = i * BOTH + c, second = first + HALF;
                Vec k = io.k[i * HALF + c];
                io.k[i * HALF + c] = ds0 * io.q[first] + ds1 * io.q[second];
                io.q[first] = ds0 * k, io.q[second] = ds1 * k;
            }
        }
}
