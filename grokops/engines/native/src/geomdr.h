// One hidden layer's covariance, and GeomDR's gradient 2λ/(n − 1) · (H − mean)(I − U Uᵀ).
// Normalised, the penalty is the tail's share s of the total variance V, and the gradient is
// 2λ/((n − 1) V) · (H − mean)((1 − s) I − U Uᵀ).
#pragma once

#include "eigen.h"
#include "matmul.h"
#include "transpose.h"

// The penalty acts on the first `sample` examples. `layers` has one bit for each hidden layer.
struct Penalty { float strength; int32_t d_star; uint32_t layers; int32_t normalize; int64_t sample; };

// A block of the layer has COLUMNS vectors for each of an example's TOKENS rows.
template <int COLUMNS, int TOKENS>
class Geometry {
    static constexpr int C = COLUMNS * TOKENS;

    int width, stride, rank = 0, tiles = 0;
    double rows = 0;
    float scale = 0, kept = 1;  // the gradient is scale · (H − mean)(kept · I − U Uᵀ)
    // Moments are taken about `centre`, which starts as the first tile's mean, so that float32 sums
    // do not cancel. Every few tiles, `flush` moves those sums into the float64 totals.
    std::vector<float> centre, leading, onto, back;  // [width], Uᵀ [rank][width], Uᵀ and U packed
    Buffer sums, products;
    std::vector<double> all_sums, all_products;
    LeadingEigen eigen;

    void flush() {
        for (int i = 0; i < width; i++) {
            all_sums[i] += total(sums[i]);
            const float* row = floats(products + i * stride);
            for (int j = 0; j <= i; j++) all_products[i * width + j] += row[j];
        }
        sums.clear(), products.clear();
    }

    // Writes (h − centre) · weight to `out`. The weight is zero in the lanes that pad the last
    // tile.
    void deviations(const Vec* __restrict h, const Vec* __restrict weight, Vec* __restrict out) const {
        const float* mean = centre.data();
        for (int i = 0, end = width; i < end; i++)
            UNROLL for (int c = 0; c < C; c++) out[i * C + c] = (h[i * C + c] - mean[i]) * weight[c % COLUMNS];
    }

public:
    explicit Geometry(int width)
        : width(width), stride(vectors_for(width)), centre(width), leading(width * width),
          onto(width * width), back(width * width), sums(width), products(width * stride),
          all_sums(width), all_products(width * width), eigen(width) {}

    void reset() {
        rows = tiles = 0;
        std::fill(all_sums.begin(), all_sums.end(), 0.0);
        std::fill(all_products.begin(), all_products.end(), 0.0);
    }

    // Adds a tile to the moments. The scratch buffer `block` receives h − centre, and `as_rows`
    // receives its transpose.
    void observe(const Vec* h, const Vec* real, int examples, Vec* block, Vec* as_rows, Prefetch& ahead) {
        for (int i = 0; tiles == 0 && i < width; i++) {
            Vec sum = {};
            for (int c = 0; c < C; c++) sum += h[i * C + c] * real[c % COLUMNS];
            centre[i] = float(total(sum) / (TOKENS * examples));
        }
        deviations(h, real, block);
        Vec* all = sums;
        for (int i = 0, end = width; i < end; i++) {
            Vec sum = all[i];
            UNROLL for (int c = 0; c < C; c++) sum += block[i * C + c];
            all[i] = sum;
        }
        transpose_block<C>(block, width, as_rows);
        add_outer_products<C, 2>(block, width, as_rows, stride, products, ahead, true);
        rows += TOKENS * examples;
        if (++tiles % 16 == 0) flush();
    }

    // Returns the covariance, [width][width], which overwrites `all_products`. `centre` becomes the
    // true mean. Call this once, after the last tile.
    double* finish() {
        flush();
        const double freedom = std::max(rows - 1, 1.0);
        for (int i = 0; i < width; i++) {
            centre[i] += float(all_sums[i] / rows);
            double* row = &all_products[i * width];
            for (int j = 0; j <= i; j++) row[j] = (row[j] - all_sums[i] * all_sums[j] / rows) / freedom;
            for (int j = 0; j < i; j++) all_products[j * width + i] = row[j];
        }
        return all_products.data();
    }

    // Finds U, `scale` and `kept`. Call this instead of `finish`, before `add_gradient`.
    void find_leading(const Penalty& penalty) {
        double *covariance = finish(), variance = 0;
        for (int i = 0; i < width; i++) variance += covariance[i * width + i];
        rank = penalty.d_star;
        const double spared = eigen.leading(covariance, rank, leading.data());
        pack(rank, width, C, onto.data(), [&](int k, int i) { return leading[k * width + i]; });
        pack(width, rank, C, back.data(), [&](int i, int k) { return leading[k * width + i]; });
        const double plain = 2 * penalty.strength / std::max(rows - 1, 1.0);
        if (!penalty.normalize) scale = float(plain), kept = 1;
        else if (variance == 0) scale = 0, kept = 1;
        else scale = float(plain / variance), kept = float(spared / variance);
    }

    // Adds the penalty's gradient to dh. The scratch buffer `block` receives scale · (h − mean),
    // and `along` receives its coordinates along U, [rank][C].
    void add_gradient(const Vec* h, const Vec* real, Vec* dh, Vec* block, Vec* along, Prefetch& ahead) const {
        Vec weight[COLUMNS];
        for (int c = 0; c < COLUMNS; c++) weight[c] = real[c] * scale;
        deviations(h, weight, block);
        product<C, PACKED>(
            0, rank, width, onto.data(), block, C, ahead, [](int, int) LAMBDA { return Vec{}; },
            [=](int k, int c, Vec sum) LAMBDA { along[k * C + c] = sum; });
        product<C, PACKED>(
            0, width, rank, back.data(), along, C, ahead,
            [=, minus = -kept](int i, int c) LAMBDA { return block[i * C + c] * minus; },
            [=](int i, int c, Vec sum) LAMBDA { dh[i * C + c] -= sum; });
    }
};
