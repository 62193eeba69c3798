// y = W x + b, with the scale and shift of a LayerNorm before it folded into W and b.
#pragma once

#include "matmul.h"
#include "parameters.h"

constexpr Affine NO_NORM = {ABSENT, ABSENT};

class Linear {
    int in, out, columns;
    Affine at, norm;
    std::vector<float> weight, transposed, bias;  // W' and W'ᵀ, packed; b'
    Buffer weight_gradient, bias_gradient;        // [out][vectors_for(in)], [out] over lanes

    bool normed() const { return norm.weight != ABSENT; }

public:
    // `columns` must equal the template argument C of every later call.
    Linear(int in, int out, int columns, Affine at, Affine norm = NO_NORM)
        : in(in), out(out), columns(columns), at(at), norm(norm), weight(in * out), transposed(in * out), bias(out),
          weight_gradient(out * vectors_for(in)), bias_gradient(out) {}

    void list(std::vector<Buffer*>& accumulators) { accumulators.insert(accumulators.end(), {&weight_gradient, &bias_gradient}); }

    // Computes W' = W diag(γ) and b' = b + W β.
    void load(const float* p) {
        const float *w = p + at.weight, *scale = normed() ? p + norm.weight : nullptr;
        auto folded = [=, in = in](int o, int i) LAMBDA { return w[o * in + i] * (scale ? scale[i] : 1); };
        pack(out, in, columns, weight.data(), folded);
        pack(in, out, columns, transposed.data(), [=](int i, int o) LAMBDA { return folded(o, i); });
        for (int o = 0; at.bias != ABSENT && o < out; o++) {
            double shift = p[at.bias + o];  // float64, as all examples would share its error
            for (int i = 0; normed() && i < in; i++) shift += double(w[o * in + i]) * p[norm.bias + i];
            bias[o] = float(shift);
        }
    }

    // Adds the gradients of W, b, γ and β to g, deriving them from the gradients of W' and b'.
    void unload(const float* p, float* g) const {
        for (int o = 0; o < out; o++) {
            const float *row = p + at.weight + o * in;
            const float *folded = floats(weight_gradient + o * vectors_for(in));
            float db = float(total(bias_gradient[o])), *dw = g + at.weight + o * in;
            if (at.bias != ABSENT) g[at.bias + o] += db;
            if (!normed()) {
                for (int i = 0; i < in; i++) dw[i] += folded[i];
                continue;
            }
            for (int i = 0; i < in; i++) dw[i] += folded[i] * p[norm.weight + i] + db * p[norm.bias + i];
            for (int i = 0; i < in; i++) g[norm.weight + i] += folded[i] * row[i];
            for (int i = 0; i < in; i++) g[norm.bias + i] += db * row[i];
        }
    }

    // y = W' x + b' (+ residual). BIAS is false if there is no b', or if it cancels in a difference.
    template <int C, bool BIAS = true, bool RESIDUAL = false>
    void forward(const Vec* x, Vec* y, Prefetch& ahead, const Vec* residual = nullptr) const {
        const float* b = bias.data();
        product<C, PACKED>(
            0, out, in, weight.data(), x, C, ahead,
            [=](int o, int) LAMBDA { return BIAS ? splat(b[o]) : Vec{}; },
            [=](int o, int c, Vec sum) LAMBDA { y[o * C + c] = RESIDUAL ? sum + residual[o * C + c] : sum; });
    }

    // Accumulates the gradients of W' and b' from dy and the transposed input `x_rows`, and then
    // calls finish(index, dx) with dx = W'ᵀ dy.
    template <int C, bool BIAS = true, class Finish>
    void backward(const Vec* dy, const Vec* x_rows, Prefetch& ahead, Finish finish) {
        add_outer_products<C>(dy, out, x_rows, vectors_for(in), weight_gradient, ahead);
        Vec* db = bias_gradient;
        for (int o = 0; BIAS && o < out; o++) {
            Vec sum = dy[o * C];
            UNROLL for (int c = 1; c < C; c++) sum += dy[o * C + c];
            db[o] += sum;
        }
        product<C, PACKED>(
            0, in, out, transposed.data(), dy, C, ahead, [](int, int) LAMBDA { return Vec{}; },
            [=](int i, int c, Vec sum) LAMBDA { finish(i * C + c, sum); });
    }
};

struct StoreIn {
    Vec* block;
    INLINE void operator()(int i, Vec v) const { block[i] = v; }
};

struct AddTo {
    Vec* block;
    INLINE void operator()(int i, Vec v) const { block[i] += v; }
};
