// The losses. Each function overwrites one column of the logits z, [classes][C], with their
// gradient times `weight`. If `losses` is given, it also writes each lane's loss there.
#pragma once

#include "simd.h"

// StableMax replaces exp with s(x) = x + 1 for x ≥ 0, else 1 / (1 − x). Then s'/s = 1 / (1 + |x|).
INLINE Vec stable(Vec x) { return select(x >= 0.0f, 1.0f + x, 1.0f / (1.0f - x)); }

// The loss for `loss.dtype = float32`, rounded as torch rounds it. The label's gradient is p − 1.
// At a loss near 1e-7 the other classes vanish beside 1 in the sum, so the label's gradient becomes
// zero while theirs does not. That is softmax collapse, and it sets off slingshots.
template <int C, bool STABLEMAX>
void rounded_loss(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec top = z[0], chosen = {};
    for (int j = 0; j < classes; j++) {
        top = maximum(z[j * C], top);
        chosen = select(label == j, z[j * C], chosen);
    }
    const Vec largest = stable(top);
    // Eight partial sums are added pairwise, as in torch. A single sum would drop more small terms.
    Vec partial[8] = {};
    auto add = [&](int j, Vec& sum) LAMBDA {
        if (STABLEMAX) sum += stable(z[j * C]) / largest;
        else sum += z[j * C] = exp2_negative((z[j * C] - top) * LOG2_E);
    };
    for (int first = 0; first < classes; first += 8)
        UNROLL for (int i = 0; i < 8; i++) if (first + i < classes) add(first + i, partial[i]);
    UNROLL for (int half = 4; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) partial[i] += partial[i + half];
    // For softmax, z now holds exp(logit − top). For StableMax, it still holds the logits.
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

// The precise losses below compute the label's gradient as minus the sum of the other classes'
// gradients, which loses no digits.

inline double loss_from(float others, float log_label) {
    return std::log(std::exp(double(log_label)) + others) - log_label;
}

// Rounds `others` as a float64 sum with the label's term would. float64 also collapses, at a loss
// near 1e-16.
INLINE Vec kept_in_float64(Vec others, Vec chosen) {
    for (int lane = 0; lane < LANES; lane++)
        others[lane] = float(double(chosen[lane]) + others[lane] - chosen[lane]);
    return others;
}

// The softmax loss for `loss.dtype = float64`, computed at float32's speed.
template <int C>
void precise_softmax_loss(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec top = z[0], chosen = {}, others = {};
    for (int j = 0; j < classes; j++) {
        top = maximum(z[j * C], top);
        chosen = select(label == j, z[j * C], chosen);
    }
    for (int j = 0; j < classes; j++)
        others += z[j * C] = select(label == j, Vec{}, exp2_negative((z[j * C] - top) * LOG2_E));
    // z now holds exp(logit − top), with zero in the label's place.
    const Vec own = exp2_negative((chosen - top) * LOG2_E), scale = weight / (others + own);
    others = kept_in_float64(others, own);
    for (int j = 0; j < classes; j++) z[j * C] = select(label == j, -others, z[j * C]) * scale;
    for (int lane = 0; losses && lane < LANES; lane++) losses[lane] = loss_from(others[lane], (chosen - top)[lane]);
}

// The StableMax loss for `loss.dtype = float64`. s(x) grows so slowly that this never collapses.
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

// The mean over the classes of (z − one-hot)².
template <int C>
void squared_error(Vec* z, int classes, Ints label, Vec weight, double* losses) {
    Vec sum = {};
    for (int j = 0; j < classes; j++) {
        const Vec error = select(label == j, z[j * C] - 1.0f, z[j * C]);
        sum += error * error, z[j * C] = error * weight * (2.0f / classes);
    }
    for (int lane = 0; losses && lane < LANES; lane++) losses[lane] = double(sum[lane]) / classes;
}

// Returns the class with the largest logit. A tie goes to the first, as in torch's argmax.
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
