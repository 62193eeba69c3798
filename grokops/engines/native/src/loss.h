// Cross-entropy. Each function turns one column of logits, [classes][C], into their gradient times
// `weight`, and if `losses` is given writes each lane's loss there.
#pragma once

#include "simd.h"

// StableMax's s(x), in place of exp: x + 1 for x ≥ 0, else 1 / (1 − x). Its s'/s is 1 / (1 + |x|).
INLINE Vec stable(Vec x) { return select(x >= 0.0f, 1.0f + x, 1.0f / (1.0f - x)); }

// `loss.dtype = float32`, rounded as torch rounds it. The label's gradient is p − 1, which is zero
// once the other classes vanish beside 1 in the sum, at a loss near 1e-7, while theirs is not.
// That is softmax collapse, and it sets off slingshots.
template <int C, bool STABLEMAX>
void rounded_loss(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec top = z[0], chosen = {};
    for (int j = 0; j < classes; j++) {
        top = maximum(z[j * C], top);
        chosen = select(label == j, z[j * C], chosen);
    }
    const Vec largest = stable(top);
    // As in torch's vectors, eight sums are added pairwise; a single one would drop more terms.
    Vec partial[8] = {};
    auto add = [&](int j, Vec& sum) LAMBDA {
        if (STABLEMAX) sum += stable(z[j * C]) / largest;
        else sum += z[j * C] = exp2_negative((z[j * C] - top) * LOG2_E);
    };
    for (int first = 0; first < classes; first += 8)
        UNROLL for (int i = 0; i < 8; i++) if (first + i < classes) add(first + i, partial[i]);
    UNROLL for (int half = 4; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) partial[i] += partial[i + half];
    const Vec inverse = 1.0f / partial[0];
    for (int j = 0; j < classes; j++) {
        const Vec p = (STABLEMAX ? stable(z[j * C]) / largest : z[j * C]) * inverse;
        const Vec gradient = select(label == j, p - 1.0f, p) * weight;
        z[j * C] = STABLEMAX ? gradient / (1.0f + magnitude(z[j * C])) : gradient;
    }
    for (int lane = 0; losses && lane < LANES; lane++) {
        const double gap = STABLEMAX ? std::log(double(largest[lane]) / stable(chosen)[lane]) : (top - chosen)[lane];
        losses[lane] = std::log(double(partial[0][lane])) + gap;
    }
}

// The forms below take the label's gradient as minus the sum of the others', so it keeps its digits.

inline double loss_from(float others, float log_label) {
    return std::log(std::exp(double(log_label)) + others) - log_label;
}

// What float64 keeps of `others` beside the label's term: it too collapses, at a loss near 1e-16.
INLINE Vec kept_in_float64(Vec others, Vec chosen) {
    for (int lane = 0; lane < LANES; lane++)
        others[lane] = float(double(chosen[lane]) + others[lane] - chosen[lane]);
    return others;
}

// `loss.dtype = float64`, at float32's speed.
template <int C>
void precise_softmax_loss(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec top = z[0], chosen = {}, others = {};
    for (int j = 0; j < classes; j++) {
        top = maximum(z[j * C], top);
        chosen = select(label == j, z[j * C], chosen);
    }
    for (int j = 0; j < classes; j++)
        others += z[j * C] = select(label == j, Vec{}, exp2_negative((z[j * C] - top) * LOG2_E));
    const Vec own = exp2_negative((chosen - top) * LOG2_E), scale = weight / (others + own);
    others = kept_in_float64(others, own);
    for (int j = 0; j < classes; j++) z[j * C] = select(label == j, -others, z[j * C]) * scale;
    for (int lane = 0; losses && lane < LANES; lane++) losses[lane] = loss_from(others[lane], (chosen - top)[lane]);
}

// StableMax grows so slowly that float64 never collapses.
template <int C>
void precise_stablemax_loss(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec chosen = {}, others = {};
    for (int j = 0; j < classes; j++) {
        chosen = select(label == j, stable(z[j * C]), chosen);
        others += select(label == j, Vec{}, stable(z[j * C]));
    }
    Vec scale = weight / (others + chosen);
    for (int j = 0; j < classes; j++)
        z[j * C] = select(label == j, -others, stable(z[j * C])) * scale / (1.0f + magnitude(z[j * C]));
    for (int lane = 0; losses && lane < LANES; lane++) losses[lane] = loss_from(others[lane], std::log(chosen[lane]));
}

// The first of the largest logits, as torch's argmax gives.
template <int C>
Ints predict(const Vec* z, int classes) {
    Vec top = z[0];
    Ints best = {};
    for (int j = 1; j < classes; j++) {
        best = z[j * C] > top ? Ints{} + j : best;
        top = maximum(z[j * C], top);
    }
    return best;
}
