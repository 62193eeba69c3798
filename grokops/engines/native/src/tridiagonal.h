// Householder's reduction of a symmetric matrix: A = Q T Qᵀ, with T tridiagonal, in float64.
#pragma once

#include "simd.h"

typedef double Doubles __attribute__((vector_size(sizeof(Vec)), may_alias));
constexpr int DOUBLES = LANES / 2;

// Rows of float64, each aligned and padded with zeros to whole vectors.
class Rows {
    Buffer buffer;

public:
    const int stride;  // in vectors

    Rows(int count, int length) : buffer(count * vectors_for(2 * length)), stride(vectors_for(2 * length)) {}
    double* operator[](int row) { return reinterpret_cast<double*>(buffer + row * stride); }
    Doubles* vectors(int row) { return reinterpret_cast<Doubles*>(buffer + row * stride); }
};

// Returns the dot product over the vectors [first, end).
INLINE double dot(const Doubles* x, const Doubles* y, int first, int end) {
    Doubles partial = {};
    for (int j = first; j < end; j++) partial += x[j] * y[j];
    for (int half = DOUBLES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++) partial[lane] += partial[lane + half];
    return partial[0];
}

// x −= (u·x) u: a projection if |u|² = 1, a reflection if |u|² = 2.
INLINE void subtract_along(const Doubles* u, Doubles* x, int first, int end) {
    const double along = dot(u, x, first, end);
    for (int j = first; j < end; j++) x[j] -= along * u[j];
}

class Tridiagonal {
    const int n;
    Rows a;  // once reduced, row k is the u of the k-th reflection I − u uᵀ, zero up to column k
    Rows w;  // row k % 2 holds reflection k's w, while the other sums the next reflection's A u

    // Overwrites row k with the u of its reflection. All earlier reflections must have been
    // applied.
    void find_reflection(int k) {
        double* u = a[k];
        diagonal[k] = u[k], below[k] = 0;
        std::fill_n(u, k + 1, 0.0);
        const double length = std::sqrt(dot(a.vectors(k), a.vectors(k), k / DOUBLES, a.stride));
        if (length < 1e-150 || k + 1 == n) return (void)std::fill_n(u, n, 0.0);
        below[k] = -std::copysign(length, u[k + 1]);
        const double scale = 1 / std::sqrt(length * (length + std::abs(u[k + 1])));  // |u|² = 2
        u[k + 1] -= below[k];
        for (int j = k / DOUBLES; j < a.stride; j++) a.vectors(k)[j] *= scale;
    }

    // Applies reflection k, A − u wᵀ − w uᵀ, to COUNT rows starting at `row`. With NEXT, each row
    // also adds its part of the next reflection's A u while it is in a register.
    template <int COUNT, bool NEXT>
    INLINE void reflect_rows(int k, int row) {
        const Doubles *u = a.vectors(k), *now = w.vectors(k % 2);
        Doubles *rows = a.vectors(row), *next = w.vectors((k + 1) % 2);
        double own_u[COUNT], own_w[COUNT], next_u[COUNT];
        UNROLL for (int r = 0; r < COUNT; r++)
            own_u[r] = a[k][row + r], own_w[r] = w[k % 2][row + r], next_u[r] = a[k + 1][row + r];
        for (int j = (k + 1) / DOUBLES, stride = a.stride; j < stride; j++) {
            const Doubles uj = u[j], wj = now[j];
            Doubles sum = next[j];
            UNROLL for (int r = 0; r < COUNT; r++) {
                const Doubles value = rows[r * stride + j] - own_u[r] * wj - own_w[r] * uj;
                rows[r * stride + j] = value, sum += next_u[r] * value;
            }
            if (NEXT) next[j] = sum;
        }
    }

public:
    std::vector<double> diagonal, below;  // of T

    explicit Tridiagonal(int n) : n(n), a(n, n), w(2, n), diagonal(n), below(n) {}

    void reduce(const double* matrix) {
        for (int i = 0; i < n; i++) {
            std::copy_n(matrix + i * n, n, a[i]);
            std::fill(a[i] + n, a[i] + a.stride * DOUBLES, 0.0);  // NaN may have spread there
        }
        find_reflection(0);
        std::fill_n(w.vectors(0), w.stride, Doubles{});
        for (int i = 1; i < n; i++)
            for (int j = 0; j < a.stride; j++) w.vectors(0)[j] += a[0][i] * a.vectors(i)[j];
        for (int k = 0; k + 1 < n; k++) {
            // `now` holds A u, and is overwritten with w = A u − (uᵀ A u / 2) u.
            Doubles *u = a.vectors(k), *now = w.vectors(k % 2);
            const double half = dot(u, now, k / DOUBLES, a.stride) / 2;
            for (int j = k / DOUBLES; j < a.stride; j++) now[j] -= half * u[j];
            std::fill_n(w.vectors((k + 1) % 2), w.stride, Doubles{});
            reflect_rows<1, false>(k, k + 1);
            find_reflection(k + 1);
            int row = k + 2;
            for (; row + 4 <= n; row += 4) reflect_rows<4, true>(k, row);
            for (; row < n; row++) reflect_rows<1, true>(k, row);
        }
    }

    // Sets x ← Q x for the first `count` rows, which turns eigenvectors of T into those of A.
    void restore(Rows& x, int count) {
        for (int k = n - 2; k >= 0; k--)
            for (int i = 0; i < count; i++) subtract_along(a.vectors(k), x.vectors(i), k / DOUBLES, a.stride);
    }
};
