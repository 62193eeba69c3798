// All eigenvectors by Householder reduction and implicit QL, as revision 1 of the engine finds them.
// Its runs must replay to the bit; eigen.h is several times faster.
#pragma once

#include <numeric>

#include "simd.h"

class RotatingEigen {
    int n;
    std::vector<double> diagonal, below, u, work, basis;  // `basis` has an eigenvector a row

    // m ← (I − u uᵀ) m on rows and columns from `row` and `column` on; leaves uᵀ m in `work`.
    void reflect_rows(double* m, int row, int column) {
        combine_rows(m, row, column);
        for (int i = row; i < n; i++)
            for (int j = column; j < n; j++) m[i * n + j] -= u[i] * work[j];
    }

    void combine_rows(const double* m, int row, int column) {
        std::fill(work.begin(), work.end(), 0.0);
        for (int i = row; i < n; i++)
            for (int j = column; j < n; j++) work[j] += u[i] * m[i * n + j];
    }

    void tridiagonalise(double* a) {
        for (int k = 0; k < n; k++) {
            const int rest = k + 1;
            double length = 0;
            for (int i = rest; i < n; i++) u[i] = a[k * n + i], length += u[i] * u[i];
            length = std::sqrt(length);
            diagonal[k] = a[k * n + k], below[k] = 0;
            if (length < 1e-150) continue;
            below[k] = -std::copysign(length, u[rest]);
            const double scale = 1 / std::sqrt(length * (length + std::abs(u[rest])));  // |u|² = 2
            u[rest] -= below[k];
            for (int i = rest; i < n; i++) u[i] *= scale;
            // a ← (I − u uᵀ) a (I − u uᵀ) = a − u wᵀ − w uᵀ, with w = a u − (uᵀ a u / 2) u
            combine_rows(a, rest, rest);
            const double half = std::inner_product(&u[rest], u.data() + n, &work[rest], 0.0) / 2;
            for (int i = rest; i < n; i++) work[i] -= half * u[i];
            for (int i = rest; i < n; i++)
                for (int j = rest; j < n; j++) a[i * n + j] -= u[i] * work[j] + work[i] * u[j];
            reflect_rows(basis.data(), rest, 0);
        }
    }

    // One sweep of rotations over the unreduced block [first, last], shifted by Wilkinson's rule.
    void sweep(int first, int last) {
        auto &d = diagonal, &e = below;
        double g = (d[first + 1] - d[first]) / (2 * e[first]);
        g = d[last] - d[first] + e[first] / (g + std::copysign(std::sqrt(g * g + 1), g));
        double sine = 1, cosine = 1, moved = 0;
        for (int i = last - 1; i >= first; i--) {
            const double f = sine * e[i], b = cosine * e[i], length = std::sqrt(f * f + g * g);
            e[i + 1] = length;
            if (length == 0) {
                d[i + 1] -= moved, e[last] = 0;
                return;
            }
            sine = f / length, cosine = g / length;
            g = d[i + 1] - moved;
            const double r = (d[i] - g) * sine + 2 * cosine * b;
            moved = sine * r;
            d[i + 1] = g + moved;
            g = cosine * r - b;
            double *__restrict x = &basis[i * n], *__restrict y = x + n;
            for (int j = 0; j < n; j++) {
                const double old = y[j];
                y[j] = sine * x[j] + cosine * old, x[j] = cosine * x[j] - sine * old;
            }
        }
        d[first] -= moved, e[first] = g, e[last] = 0;
    }

public:
    explicit RotatingEigen(int n) : n(n), diagonal(n), below(n), u(n), work(n), basis(n * n) {}

    // Writes the eigenvectors of the `count` largest eigenvalues as rows, and returns the sum of
    // those. Destroys `matrix`.
    double leading(double* matrix, int count, float* rows) {
        std::fill(basis.begin(), basis.end(), 0.0);
        double trace = 0, sum = 0;
        for (int i = 0; i < n; i++) basis[i * n + i] = 1, trace += std::abs(matrix[i * n + i]);
        tridiagonalise(matrix);
        // The bound on sweeps, and the comparison's direction, end the loop on NaN too.
        for (int first = 0, sweeps = 0; first < n && sweeps < 60 * n; sweeps++) {
            int last = first;
            while (last < n - 1 && std::abs(below[last]) > 1e-15 * trace) last++;
            if (last == first) first++;
            else sweep(first, last);
        }
        for (int k = 0; k < count; k++) {
            const auto top = std::max_element(diagonal.begin(), diagonal.end());
            std::copy_n(&basis[(top - diagonal.begin()) * n], n, rows + k * n);
            sum += std::exchange(*top, -INFINITY);
        }
        return sum;
    }
};
