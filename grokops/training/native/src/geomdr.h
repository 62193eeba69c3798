// One hidden layer's covariance, and GeomDR's gradient 2λ/(n − 1) · (H − mean)(I − U Uᵀ).
#pragma once

#include "eigen.h"
#include "matmul.h"
#include "transpose.h"

class Geometry {
    int width, stride, rank = 0, tiles = 0;
    double rows = 0;
    // Moments are taken about `centre`, at first the first tile's mean, so that float32 sums do
    // not cancel; every few tiles they move on into float64.
    std::vector<float> centre, leading, transposed;  // [width], Uᵀ [rank][width], U [width][rank]
    Buffer sums, products;
    std::vector<double> all_sums, all_products;
    SymmetricEigen eigen;

    void flush() {
        for (int i = 0; i < width; i++) {
            all_sums[i] += total(sums[i]);
            const float* row = floats(products + i * stride);
            for (int j = 0; j <= i; j++) all_products[i * width + j] += row[j];
        }
        sums.clear(), products.clear();
    }

    // (h − centre) · weight; the weight is zero in the lanes that pad the last tile.
    void deviations(const Vec* h, const Vec* weight, Vec* out) const {
        for (int i = 0; i < width; i++)
            UNROLL for (int c = 0; c < BOTH; c++)
                out[i * BOTH + c] = (h[i * BOTH + c] - centre[i]) * weight[c % HALF];
    }

public:
    explicit Geometry(int width)
        : width(width), stride(vectors_for(width)), centre(width), leading(width * width),
          transposed(width * width), sums(width), products(width * stride),
          all_sums(width), all_products(width * width), eigen(width) {}

    void reset() {
        rows = tiles = 0;
        std::fill(all_sums.begin(), all_sums.end(), 0.0);
        std::fill(all_products.begin(), all_products.end(), 0.0);
    }

    void observe(const Vec* h, const Vec* real, int examples, Vec* block, Vec* as_rows, Prefetch& ahead) {
        for (int i = 0; tiles == 0 && i < width; i++) {
            Vec sum = {};
            for (int c = 0; c < BOTH; c++) sum += h[i * BOTH + c] * real[c % HALF];
            centre[i] = float(total(sum) / (2 * examples));
        }
        deviations(h, real, block);
        for (int i = 0; i < width; i++)
            UNROLL for (int c = 0; c < BOTH; c++) sums[i] += block[i * BOTH + c];
        transpose_block<BOTH>(block, width, as_rows);
        add_outer_products<BOTH>(block, width, as_rows, stride, products, ahead, true);
        rows += 2 * examples;
        if (++tiles % 16 == 0) flush();
    }

    // Once after the last tile: the covariance, [width][width].
    double* finish() {
        flush();
        for (int i = 0; i < width; i++) {
            centre[i] += float(all_sums[i] / rows);
            for (int j = 0; j <= i; j++)
                all_products[i * width + j] = all_products[j * width + i] =
                    (all_products[i * width + j] - all_sums[i] * all_sums[j] / rows) / (rows - 1);
        }
        return all_products.data();
    }

    void find_leading(int d_star) {
        eigen.leading(finish(), rank = d_star, leading.data());
        for (int k = 0; k < rank; k++)
            for (int i = 0; i < width; i++) transposed[i * rank + k] = leading[k * width + i];
    }

    void add_gradient(const Vec* h, const Vec* real, float strength, Vec* dh, Vec* block, Vec* along,
                      Prefetch& ahead) const {
        Vec weight[HALF];
        for (int c = 0; c < HALF; c++) weight[c] = real[c] * float(2 * strength / (rows - 1));
        deviations(h, weight, block);
        product<BOTH, 1>(
            0, rank, width, transposed.data(), rank, block, BOTH, ahead,
            [](int, int) LAMBDA { return Vec{}; },
            [=](int k, int c, Vec sum) LAMBDA { along[k * BOTH + c] = sum; });
        product<BOTH, 1>(
            0, width, rank, leading.data(), width, along, BOTH, ahead,
            [=](int i, int c) LAMBDA { return -block[i * BOTH + c]; },
            [=](int i, int c, Vec sum) LAMBDA { dh[i * BOTH + c] -= sum; });
    }
};
