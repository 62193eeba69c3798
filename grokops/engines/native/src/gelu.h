// Exact GELU, x Φ(x), and its derivative Φ(x) + x φ(x).
#pragma once

#include "simd.h"

// Overwrites `x` with GELU's value, and writes the derivative to `slope`. Φ comes from Abramowitz
// and Stegun's 7.1.26 (error under 1e-7), which shares its exponential with φ. The loop is unrolled
// because each vector's work is one long chain of dependent operations.
inline void gelu(Vec* x, Vec* slope, int count) {
    _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) {
        Vec u = x[i], bell = exp2_negative(u * u * (-0.5f * LOG2_E));
        Vec t = 1.0f / (1.0f + 0.2316419f * magnitude(u));
        Vec series = 0.5307027145f * t - 0.7265760135f;
        series = series * t + 0.7107068705f;
        series = series * t - 0.142248368f;
        series = series * t + 0.127414796f;
        Vec tail = series * t * bell, cdf = select(u > 0.0f, 1.0f - tail, tail);
        x[i] = u * cdf;
        slope[i] = cdf + u * 0.3989422804f * bell;
    }
}
