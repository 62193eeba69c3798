// One vector type for every instruction set: the compiler's flags decide its width.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

// ACCUMULATORS is the number of registers that a matrix product may fill with its sums.
#if defined(__AVX512F__)
constexpr int LANES = 16, HALF = 2, MLP_COLUMNS = 3, ACCUMULATORS = 24;
#elif defined(__AVX2__)
constexpr int LANES = 8, HALF = 1, MLP_COLUMNS = 2, ACCUMULATORS = 12;
#else
constexpr int LANES = 4, HALF = 1, MLP_COLUMNS = 2, ACCUMULATORS = 12;
#endif

typedef float Vec __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));

// Each lane holds one example, so every reduction over features is a plain sum of vectors. A block
// of activations is [feature][column]. For each feature, the MLP has MLP_COLUMNS vectors, and the
// Transformer has HALF vectors for the first token and then HALF for the second.
constexpr int BOTH = 2 * HALF, TILE = HALF * LANES;

// Zeroed, aligned vectors. (As a template argument, Vec itself would lose its attributes.)
class Buffer {
    struct alignas(sizeof(Vec)) Slot { Vec value; };
    std::vector<Slot> slots;

public:
    explicit Buffer(size_t size = 0) : slots(size) {}
    operator Vec*() { return reinterpret_cast<Vec*>(slots.data()); }
    operator const Vec*() const { return reinterpret_cast<const Vec*>(slots.data()); }
    size_t size() const { return slots.size(); }
    void clear() { std::fill(slots.begin(), slots.end(), Slot{}); }
};

constexpr int vectors_for(int floats) { return (floats + LANES - 1) / LANES; }
INLINE const float* floats(const Vec* v) { return reinterpret_cast<const float*>(v); }
INLINE float* floats(Vec* v) { return reinterpret_cast<float*>(v); }
INLINE Vec splat(float x) { return x - Vec{}; }
INLINE Vec select(Ints mask, Vec yes, Vec no) { return mask ? yes : no; }
INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }  // b if either is NaN
INLINE Vec magnitude(Vec x) { return (Vec)((Ints)x & 0x7fffffff); }

INLINE double total(Vec v) {
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += v[lane];
    return sum;
}

INLINE Vec inverse_sqrt(Vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = std::sqrt(x[lane]);
    return 1.0f / x;
}

// Returns 2^x for x <= 0, to 2e-7. NaN passes through, so a diverged run stays visible.
INLINE Vec exp2_negative(Vec x) {
    x = maximum(splat(-126.0f), x);
    const float round = 12583039.0f;  // 1.5 * 2^23 + 127: the sum's low bits are a float's exponent
    Vec shifted = x + round, f = x - (shifted - round);
    Vec p = 1.3264727e-3f * f + 9.6715129e-3f;
    p = p * f + 5.5507336e-2f;
    p = p * f + 2.4022242e-1f;
    p = p * f + 6.9314698e-1f;
    p = p * f + 1.0f;
    typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
    return p * (Vec)((Bits)shifted << 23);
}

constexpr float LOG2_E = 1.44269504089f;

// Flushes denormals to zero while it is in scope. Late in training gradients become denormal, which
// costs a hundred cycles for each operation on x86.
class FlushDenormals {
#if defined(__SSE2__)
    unsigned saved = _mm_getcsr();

public:
    FlushDenormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};
