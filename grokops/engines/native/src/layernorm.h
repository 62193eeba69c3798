// y = (x − mean) / √(variance + ε). The scale and shift are applied by the Linear that follows, or
// else by a ScaleShift.
#pragma once

#include "parameters.h"
#include "simd.h"

// sums[c] = Σ_i term(i · C + c, c), on several accumulators so that additions overlap.
template <int C, class Term>
INLINE void sum_features(int width, Vec* sums, Term term) {
    constexpr int WAYS = C >= 4 ? 2 : 4;
    Vec partial[WAYS][C] = {};
    int i = 0;
    for (; i + WAYS <= width; i += WAYS)
        UNROLL for (int w = 0; w < WAYS; w++)
            UNROLL for (int c = 0; c < C; c++) partial[w][c] += term((i + w) * C + c, c);
    for (; i < width; i++)
        UNROLL for (int c = 0; c < C; c++) partial[0][c] += term(i * C + c, c);
    UNROLL for (int c = 0; c < C; c++) {
        sums[c] = partial[0][c];
        UNROLL for (int w = 1; w < WAYS; w++) sums[c] += partial[w][c];
    }
}

// y has width + 1 features: the last is 1 / √(variance + ε), kept for the backward pass.
template <int C>
void layernorm(const Vec* x, int width, Vec* y) {
    const float share = 1.0f / width;
    Vec mean[C], scale[C];
    sum_features<C>(width, mean, [&](int i, int) LAMBDA { return x[i]; });
    UNROLL for (int c = 0; c < C; c++) mean[c] *= share;
    sum_features<C>(width, scale, [&](int i, int c) LAMBDA { return (x[i] - mean[c]) * (x[i] - mean[c]); });
    UNROLL for (int c = 0; c < C; c++) y[width * C + c] = scale[c] = inverse_sqrt(scale[c] * share + 1e-5f);
    for (int i = 0; i < width; i++)
        UNROLL for (int c = 0; c < C; c++) y[i * C + c] = (x[i * C + c] - mean[c]) * scale[c];
}

// Calls finish(index, dx), with dx = (dy − mean(dy) − y · mean(dy · y)) / √(variance + ε).
template <int C, class Finish>
void layernorm_backward(const Vec* y, const Vec* dy, int width, Finish finish) {
    const float share = 1.0f / width;
    Vec mean[C], along[C], scale[C];
    sum_features<C>(width, mean, [&](int i, int) LAMBDA { return dy[i]; });
    sum_features<C>(width, along, [&](int i, int) LAMBDA { return dy[i] * y[i]; });
    UNROLL for (int c = 0; c < C; c++) mean[c] *= share, along[c] *= share, scale[c] = y[width * C + c];
    for (int i = 0; i < width; i++)
        UNROLL for (int c = 0; c < C; c++)
            finish(i * C + c, (dy[i * C + c] - mean[c] - y[i * C + c] * along[c]) * scale[c]);
}

// h = γ y + β, for a LayerNorm whose output is needed and so cannot be folded into a Linear.
template <int C>
class ScaleShift {
    int width;
    Affine at;
    Buffer scale_gradient, shift_gradient;  // [width], with a partial sum in each lane

public:
    ScaleShift(int width, Affine at) : width(width), at(at), scale_gradient(width), shift_gradient(width) {}

    void list(std::vector<Buffer*>& accumulators) { accumulators.insert(accumulators.end(), {&scale_gradient, &shift_gradient}); }

    void unload(float* g) const {
        for (int i = 0; i < width; i++) {
            g[at.weight + i] += float(total(scale_gradient[i]));
            g[at.bias + i] += float(total(shift_gradient[i]));
        }
    }

    void forward(const float* p, const Vec* y, Vec* h) const {
        for (int i = 0; i < width; i++) {
            const float scale = p[at.weight + i], shift = p[at.bias + i];
            UNROLL for (int c = 0; c < C; c++) h[i * C + c] = y[i * C + c] * scale + shift;
        }
    }

    void backward(const float* p, const Vec* y, const Vec* dh, Vec* dy) {
        for (int i = 0; i < width; i++) {
            const float scale = p[at.weight + i];
            Vec dscale = {}, dshift = {};
            UNROLL for (int c = 0; c < C; c++) {
                const Vec upstream = dh[i * C + c];
                dscale += upstream * y[i * C + c], dshift += upstream;
                dy[i * C + c] = upstream * scale;
            }
            scale_gradient[i] += dscale, shift_gradient[i] += dshift;
        }
    }
};
