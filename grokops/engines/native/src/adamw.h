// AdamW, in the order of operations of torch.optim.AdamW.
#pragma once

#include "simd.h"

struct AdamW { double lr, weight_decay, beta1, beta2, eps; };

// Updates the parameters p and the moments m and v to step t, given the gradient g.
inline void adamw(const AdamW& o, int64_t t, size_t count, float* __restrict p,
                  const float* __restrict g, float* __restrict m, float* __restrict v) {
    const float decay = float(1 - o.lr * o.weight_decay), eps = float(o.eps);
    const float new1 = float(1 - o.beta1), old2 = float(o.beta2), new2 = float(1 - o.beta2);
    const float size = float(o.lr / (1 - std::pow(o.beta1, double(t))));
    const float correction = float(std::sqrt(1 - std::pow(o.beta2, double(t))));
    for (size_t i = 0; i < count; i++) {
        m[i] += new1 * (g[i] - m[i]);
        v[i] = old2 * v[i] + new2 * g[i] * g[i];
        p[i] = p[i] * decay - size * m[i] / (std::sqrt(v[i]) / correction + eps);
    }
}
