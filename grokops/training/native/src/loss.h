// Cross-entropy. Each function turns one column of logits, [classes][HALF], into their gradient
// times `weight`, and returns the unnormalised probabilities that give the loss.
// The label's gradient is minus the sum of the others': p − 1 would keep two digits at loss 1e-5.
#pragma once

#include "simd.h"

struct Odds { Vec against, log_label; };  // loss = ln(label + against) − log_label

inline Odds softmax_loss(Vec* z, int classes, Ints label, Vec weight) {
    Vec top = z[0], chosen = {}, others = {};
    for (int j = 0; j < classes; j++) {
        top = maximum(z[j * HALF], top);
        chosen = select(label == j, z[j * HALF], chosen);
    }
    for (int j = 0; j < classes; j++)
        others += z[j * HALF] = select(label == j, Vec{}, exp2_negative((z[j * HALF] - top) * LOG2_E));
    Vec scale = weight / (others + exp2_negative((chosen - top) * LOG2_E));
    for (int j = 0; j < classes; j++) z[j * HALF] = select(label == j, -others, z[j * HALF]) * scale;
    return {others, chosen - top};
}

// StableMax: s(x) = x + 1 for x ≥ 0, else 1 / (1 − x), whose s'/s is 1 / (1 + |x|).
inline Odds stablemax_loss(Vec* z, int classes, Ints label, Vec weight, bool want_loss) {
    auto s = [](Vec x) LAMBDA { return select(x >= 0.0f, 1.0f + x, 1.0f / (1.0f - x)); };
    Vec chosen = {}, others = {};
    for (int j = 0; j < classes; j++) {
        chosen = select(label == j, s(z[j * HALF]), chosen);
        others += select(label == j, Vec{}, s(z[j * HALF]));
    }
    Vec scale = weight / (others + chosen);
    for (int j = 0; j < classes; j++)
        z[j * HALF] = select(label == j, -others, s(z[j * HALF])) * scale / (1.0f + magnitude(z[j * HALF]));
    for (int lane = 0; want_loss && lane < LANES; lane++) chosen[lane] = std::log(chosen[lane]);
    return {others, chosen};
}

// Either of the two in float64, a lane at a time.
inline Odds float64_loss(Vec* z, int classes, Ints label, Vec weight, bool stablemax) {
    Odds odds = {};
    std::vector<double> s(classes);
    for (int lane = 0; lane < LANES; lane++) {
        auto logit = [&](int j) { return double(z[j * HALF][lane]); };
        const int y = label[lane];
        double top = logit(0), others = 0;
        for (int j = 0; j < classes; j++) top = std::max(top, logit(j));
        for (int j = 0; j < classes; j++) {
            double x = logit(j);
            s[j] = !stablemax ? std::exp(x - top) : x >= 0 ? 1 + x : 1 / (1 - x);
            if (j != y) others += s[j];
        }
        odds.against[lane] = float(others);
        odds.log_label[lane] = float(stablemax ? std::log(s[y]) : logit(y) - top);
        const double scale = weight[lane] / (others + s[y]);
        for (int j = 0; j < classes; j++) {
            double slope = stablemax ? 1 / (1 + std::abs(logit(j))) : 1;
            z[j * HALF][lane] = float((j == y ? -others : s[j]) * scale * slope);
        }
    }
    return odds;
}

inline double loss_of(const Odds& odds, int lane) {
    return std::log(std::exp(double(odds.log_label[lane])) + odds.against[lane]) - odds.log_label[lane];
}

// The first of the largest logits, as torch's argmax gives.
inline Ints predict(const Vec* z, int classes) {
    Vec top = z[0];
    Ints best = {};
    for (int j = 1; j < classes; j++) {
        best = z[j * HALF] > top ? Ints{} + j : best;
        top = maximum(z[j * HALF], top);
    }
    return best;
}
