// GeomDR on one hidden layer. Its gradient is 2λ/(n − 1) · (H − mean)(I − U Uᵀ).
// Normalised, the penalty is the tail's share s of the total variance V, and the gradient is
// 2λ/((n − 1) V) · (H − mean)((1 − s) I − U Uᵀ).
#pragma once

#include "covariance.h"
#include "eigen.h"

// The penalty acts on the first `sample` examples. `layers` has one bit for each hidden layer.
struct Penalty { float strength; int32_t d_star; uint32_t layers; int32_t normalize; int64_t sample; };

// A block of the layer has COLUMNS vectors for each of an example's TOKENS rows.
template <int COLUMNS, int TOKENS>
class Geometry {
    static constexpr int C = COLUMNS * TOKENS;

    int width, rank = 0;
    float scale = 0, kept = 1;               // the gradient is scale · (H − mean)(kept · I − U Uᵀ)
    std::vector<float> leading, onto, back;  // Uᵀ [rank][width], and Uᵀ and U packed
    LeadingEigen eigen;

public:
    Covariance covariance;
    double value = 0;  // λ times the penalty

    explicit Geometry(int width)
        : width(width), leading(width * width), onto(width * width), back(width * width), eigen(width),
          covariance(width) {}

    // Finishes the covariance, and finds U, `scale`, `kept` and `value`.
    void find_leading(const Penalty& penalty) {
        const double* matrix = covariance.finish();
        double variance = 0;
        for (int i = 0; i < width; i++) variance += matrix[i * width + i];
        rank = penalty.d_star;
        const double spared = eigen.leading(matrix, rank, leading.data());
        pack(rank, width, C, onto.data(), [&](int k, int i) { return leading[k * width + i]; });
        pack(width, rank, C, back.data(), [&](int i, int k) { return leading[k * width + i]; });
        const double factor = !penalty.normalize ? 1 : variance == 0 ? 0 : 1 / variance;
        scale = float(2 * penalty.strength * factor / std::max(covariance.rows - 1, 1.0));
        kept = penalty.normalize ? float(spared * factor) : 1;
        value = penalty.strength * factor * std::max(variance - spared, 0.0);
    }

    // Adds the penalty's gradient to dh. The scratch buffer `block` receives scale · (h − mean),
    // and `along` receives its coordinates along U, [rank][C].
    void add_gradient(const Vec* h, const Vec* real, Vec* dh, Vec* block, Vec* along, Prefetch& ahead) const {
        Vec weight[COLUMNS];
        for (int c = 0; c < COLUMNS; c++) weight[c] = real[c] * scale;
        deviations<COLUMNS, TOKENS>(h, covariance.centre, weight, block);
        product<C, PACKED>(
            0, rank, width, onto.data(), block, C, ahead, [](int, int) LAMBDA { return Vec{}; },
            [=](int k, int c, Vec sum) LAMBDA { along[k * C + c] = sum; });
        product<C, PACKED>(
            0, width, rank, back.data(), along, C, ahead,
            [=, minus = -kept](int i, int c) LAMBDA { return block[i * C + c] * minus; },
            [=](int i, int c, Vec sum) LAMBDA { dh[i * C + c] -= sum; });
    }
};
