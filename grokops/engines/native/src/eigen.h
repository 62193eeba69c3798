// Finds only the leading eigenvectors: first their eigenvalues by bisection, and then the vectors
// by inverse iteration.
#pragma once

#include <numeric>

#include "tridiagonal.h"

class LeadingEigen {
    // These constants assume a spectrum scaled into [−1, 1]. A float32 covariance resolves gaps of
    // 1e-7 between eigenvalues. Each solve multiplies a neighbouring eigenvector's share by the
    // eigenvalue's error, 3e-11, divided by the gap.
    static constexpr int BISECTIONS = 36, SOLVES = 3;
    static constexpr double CLOSE = 1e-6, TINY = 1e-18;

    const int n;
    Tridiagonal reduced;
    std::vector<double> values, pivots, counts;
    Rows vectors;
    // A row of the pivoted LU factors of T − shift.
    struct Factor { double inverse, next, after, multiplier; bool swapped; };
    std::vector<Factor> factors;

    static double nonzero(double x) { return std::abs(x) < TINY ? -TINY : x; }

    // Finds the `count` largest eigenvalues together. T − x has as many positive pivots as there
    // are eigenvalues above x.
    void bisect(int count) {
        const auto &diagonal = reduced.diagonal, &below = reduced.below;
        double *__restrict x = values.data(), *__restrict q = pivots.data(), *__restrict above = counts.data();
        std::fill_n(x, count, 0.0);
        for (int round = 1; round <= BISECTIONS; round++) {
            std::fill_n(q, count, 1.0), std::fill_n(above, count, 0.0);
            for (int i = 0; i < n; i++) {
                const double centre = diagonal[i], square = i ? below[i - 1] * below[i - 1] : 0;
                for (int k = 0; k < count; k++) {
                    q[k] = nonzero(centre - x[k] - square / q[k]);
                    above[k] += std::copysign(0.5, q[k]) + 0.5;
                }
            }
            const double step = std::ldexp(1.0, -round);
            for (int k = 0; k < count; k++) x[k] += above[k] > k ? step : -step;
        }
    }

    void factorise(double shift) {
        const auto &diagonal = reduced.diagonal, &below = reduced.below;
        double pivot = diagonal[0] - shift, next = below[0];
        for (int i = 0; i + 1 < n; i++) {
            const double left = below[i], centre = diagonal[i + 1] - shift, right = below[i + 1];
            const bool swapped = std::abs(left) > std::abs(pivot);
            const double inverse = 1 / nonzero(swapped ? left : pivot), m = (swapped ? pivot : left) * inverse;
            factors[i] = {inverse, swapped ? centre : next, swapped ? right : 0, m, swapped};
            pivot = swapped ? next - m * centre : centre - m * next;
            next = swapped ? -m * right : right;
        }
        factors[n - 1] = {1 / nonzero(pivot), 0, 0, 0, false};
    }

    void solve(double* x) const {
        for (int i = 0; i + 1 < n; i++) {
            if (factors[i].swapped) std::swap(x[i], x[i + 1]);
            x[i + 1] -= factors[i].multiplier * x[i];
        }
        double next = 0, after = 0;
        for (int i = n - 1; i >= 0; i--) {
            x[i] = (x[i] - factors[i].after * after - factors[i].next * next) * factors[i].inverse;
            after = std::exchange(next, x[i]);
        }
    }

    // Finds the k-th eigenvector of T, keeping it orthogonal to earlier ones with close
    // eigenvalues.
    void iterate(int k, uint32_t& random) {
        double* x = vectors[k];
        Doubles* whole = vectors.vectors(k);
        std::fill_n(whole, vectors.stride, Doubles{});
        for (int i = 0; i < n; i++) x[i] = int32_t(random = random * 1664525u + 1013904223u) * 0x1p-31;
        factorise(values[k]);
        for (int round = 0; round < SOLVES; round++) {
            solve(x);
            for (int j = k - 1; j >= 0 && values[j] - values[k] < CLOSE; j--)
                subtract_along(vectors.vectors(j), whole, 0, vectors.stride);
            const double scale = 1 / std::sqrt(dot(whole, whole, 0, vectors.stride));
            for (int i = 0; i < n; i++) x[i] *= scale;
        }
    }

public:
    explicit LeadingEigen(int n)
        : n(n), reduced(n), values(n), pivots(n), counts(n), vectors(n, n), factors(n) {}

    // Writes the eigenvectors of the `count` largest eigenvalues to `rows`, and returns the sum of
    // those eigenvalues.
    double leading(const double* matrix, int count, float* rows) {
        if (count == 0) return 0;
        reduced.reduce(matrix);
        auto &diagonal = reduced.diagonal, &below = reduced.below;
        double bound = 1e-300;  // Gershgorin's bound on the eigenvalues
        for (int i = 0; i < n; i++)
            bound = std::max(bound, std::abs(diagonal[i]) + std::abs(below[i]) + (i ? std::abs(below[i - 1]) : 0));
        for (int i = 0; i < n; i++) diagonal[i] /= bound, below[i] /= bound;
        bisect(count);
        uint32_t random = 1;
        for (int k = 0; k < count; k++) iterate(k, random);
        reduced.restore(vectors, count);
        for (int k = 0; k < count; k++) std::copy_n(vectors[k], n, rows + k * n);
        return std::accumulate(values.data(), values.data() + count, 0.0) * bound;
    }
};
