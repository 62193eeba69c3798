// A hidden layer's covariance. Each part of the examples gathers its `Moments` in float32, and the
// `Covariance` joins the parts in float64.
#pragma once

#include "matmul.h"
#include "transpose.h"

// Writes (h − centre) · weight to `out`. A block has COLUMNS vectors for each of an example's
// TOKENS rows. The weight is zero in the lanes that pad the last tile.
template <int COLUMNS, int TOKENS>
void deviations(const Vec* __restrict h, const std::vector<float>& centre, const Vec* __restrict weight,
                Vec* __restrict out) {
    constexpr int C = COLUMNS * TOKENS;
    const float* mean = centre.data();
    for (int i = 0, end = int(centre.size()); i < end; i++)
        UNROLL for (int c = 0; c < C; c++) out[i * C + c] = (h[i * C + c] - mean[i]) * weight[c % COLUMNS];
}

// The moments are taken about `centre`, the first tile's mean, so that the sums do not cancel.
struct Moments {
    const int width, stride;
    int64_t rows = 0;
    std::vector<float> centre;
    Buffer sums, products;  // [width] with a partial sum in each lane; [width][stride], lower half

    explicit Moments(int width)
        : width(width), stride(vectors_for(width)), centre(width), sums(width), products(width * stride) {}

    // Adds a tile. The scratch buffer `block` receives h − centre, and `as_rows` its transpose.
    template <int COLUMNS, int TOKENS>
    void observe(const Vec* h, const Vec* real, int examples, Vec* block, Vec* as_rows, Prefetch& ahead) {
        constexpr int C = COLUMNS * TOKENS;
        if (rows == 0) sums.clear(), products.clear();
        for (int i = 0; rows == 0 && i < width; i++) {
            Vec sum = {};
            for (int c = 0; c < C; c++) sum += h[i * C + c] * real[c % COLUMNS];
            centre[i] = float(total(sum) / (TOKENS * examples));
        }
        deviations<COLUMNS, TOKENS>(h, centre, real, block);
        Vec* all = sums;
        for (int i = 0, end = width; i < end; i++) {
            Vec sum = all[i];
            UNROLL for (int c = 0; c < C; c++) sum += block[i * C + c];
            all[i] = sum;
        }
        transpose_block<C>(block, width, as_rows);
        add_outer_products<C, 2>(block, width, as_rows, stride, products, ahead, true);
        rows += TOKENS * examples;
    }
};

class Covariance {
    const int width;
    // The sums and products are about `centre`. `shift` and `moved` are scratch for `take`.
    std::vector<double> sums, products, shift, moved;

public:
    double rows = 0;
    std::vector<float> centre;  // the first part's, and after `finish` the mean

    explicit Covariance(int width)
        : width(width), sums(width), products(width * width), shift(width), moved(width), centre(width) {}

    void reset() {
        rows = 0;
        std::fill(sums.begin(), sums.end(), 0.0);
        std::fill(products.begin(), products.end(), 0.0);
    }

    // Adds a part's moments, and empties it. If its n rows have the sum s about a centre that lies
    // δ from ours, then about ours the sum is m = s + n δ, and the products gain δ mᵀ + s δᵀ.
    void take(Moments& part) {
        if (rows == 0) centre = part.centre;
        for (int i = 0; i < width; i++) {
            const double sum = total(part.sums[i]), delta = double(part.centre[i]) - centre[i];
            shift[i] = delta, moved[i] = sum + double(part.rows) * delta;
            sums[i] += moved[i];
            const float* from = floats(part.products + i * part.stride);
            double* __restrict to = &products[i * width];
            for (int j = 0; j <= i; j++) to[j] += from[j] + delta * moved[j] + sum * shift[j];
        }
        rows += double(std::exchange(part.rows, 0));
    }

    // Returns the covariance, [width][width]. Call this once, after the last part.
    const double* finish() {
        const double share = 1 / std::max(rows - 1, 1.0);
        for (int i = 0; i < width; i++) {
            const double mean = sums[i] / rows;
            centre[i] += float(mean);
            double* row = &products[i * width];
            for (int j = 0; j <= i; j++) row[j] = (row[j] - mean * sums[j]) * share;
            for (int j = 0; j < i; j++) products[j * width + i] = row[j];
        }
        return products.data();
    }
};
