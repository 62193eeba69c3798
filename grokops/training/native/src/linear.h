// y = W x + b, with the scale and shift of a LayerNorm before it folded into W and b.
#pragma once

#include "matmul.h"

// Where a layer's tensors lie in the flat parameter vector.
struct Affine { size_t weight, bias; };
constexpr Affine NO_NORM = {SIZE_MAX, SIZE_MAX};

class Linear {
    int in, out;
    Affine at, norm;
    std::vector<float> weight, transposed, bias;  // [out][in], [in][out], [out]
    Buffer weight_gradient, bias_gradient;        // [out][vectors_for(in)], [out] over lanes

    bool normed() const { return norm.weight != NO_NORM.weight; }

public:
    Linear(int in, int out, Affine at, Affine norm = NO_NORM)
        : in(in), out(out), at(at), norm(norm), weight(in * out), transposed(in * out), bias(out),
          weight_gradient(out * vectors_for(in)), bias_gradient(out) {}

    // W' = W diag(γ), b' = b + W β.
    void load(const float* p) {
        for (int o = 0; o < out; o++) {
            const float* row = p + at.weight + o * in;
            double shift = p[at.bias + o];  // every example would share its rounding errors
            for (int i = 0; i < in; i++) {
                if (normed()) shift += double(row[i]) * p[norm.bias + i];
                float w = normed() ? row[i] * p[norm.weight + i] : row[i];
                weight[o * in + i] = transposed[i * out + o] = w;
            }
            bias[o] = float(shift);
        }
        weight_gradient.clear(), bias_gradient.clear();
    }

    // Adds the gradients of W, b, γ and β, from those gathered for W' and b'.
    void unload(const float* p, float* g) const {
        for (int o = 0; o < out; o++) {
            const float *row = p + at.weight + o * in;
            const float *folded = floats(weight_gradient + o * vectors_for(in));
            float db = float(total(bias_gradient[o])), *dw = g + at.weight + o * in;
            g[at.bias + o] += db;
            if (!normed()) {
                for (int i = 0; i < in; i++) dw[i] += folded[i];
                continue;
            }
            for (int i = 0; i < in; i++) dw[i] += folded[i] * p[norm.weight + i] + db * p[norm.bias + i];
            for (int i = 0; i < in; i++) g[norm.weight + i] += folded[i] * row[i];
            for (int i = 0; i < in; i++) g[norm.bias + i] += db * row[i];
        }
    }

    // y = W' x + b' (+ residual). A difference of two inputs has no bias.
    template <int C, bool BIAS = true, bool RESIDUAL = false>
    void forward(const Vec* x, Vec* y, Prefetch& ahead, const Vec* residual = nullptr) const {
        const float* b = bias.data();
        product<C, 1>(
            0, out, in, transposed.data(), out, x, C, ahead,
            [=](int o, int) LAMBDA { return BIAS ? splat(b[o]) : Vec{}; },
            [=](int o, int c, Vec sum) LAMBDA { y[o * C + c] = RESIDUAL ? sum + residual[o * C + c] : sum; });
    }

    // Gathers the parameters' gradients, from dy and x as rows; then finish(index, W'ᵀ dy).
    template <int C, bool BIAS = true, class Finish>
    void backward(const Vec* dy, const Vec* x_rows, Prefetch& ahead, Finish finish) {
        add_outer_products<C>(dy, out, x_rows, vectors_for(in), weight_gradient, ahead);
        Vec* db = bias_gradient;
        for (int o = 0; BIAS && o < out; o++) {
            Vec sum = dy[o * C];
            UNROLL for (int c = 1; c < C; c++) sum += dy[o * C + c];
            db[o] += sum;
        }
        product<C, 1>(
            0, in, out, weight.data(), in, dy, C, ahead, [](int, int) LAMBDA { return Vec{}; },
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
