// The C interface that library.py loads. It is compiled once for each instruction set.
// Buffer sizes and token ranges are checked in Python, before they get here.
#include <new>

#include "adamw.h"
#include "mlp.h"
#include "transformer.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// Returns 2 for AVX-512, 1 for AVX2 and 0 for neither. Call this only in the baseline build, since
// the others may use instructions that the CPU lacks.
EXPORT int grokops_cpu_level() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 2 : 1;
#else
    return 0;
#endif
}

// Returns null if memory ran out.
EXPORT Network* grokops_create(const Shape* shape) try {
    if (shape->mlp) return new Mlp(*shape);
    return new Transformer(*shape);
} catch (const std::bad_alloc&) {
    return nullptr;
}

EXPORT void grokops_destroy(Network* model) { delete model; }

EXPORT int64_t grokops_parameters(const Network* model) { return model->parameters(); }

// Returns false if memory ran out.
EXPORT bool grokops_gradient(Network* model, const float* weights, const Examples* data,
                             const Penalty* penalty, float* gradient) try {
    [[maybe_unused]] FlushDenormals flush;
    model->gradient(weights, *data, *penalty, gradient);
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

EXPORT void grokops_adamw(const Network* model, const AdamW* settings, int64_t step,
                          float* weights, const float* gradient, float* first, float* second) {
    [[maybe_unused]] FlushDenormals flush;
    adamw(*settings, step, model->parameters(), weights, gradient, first, second);
}

EXPORT void grokops_evaluate(Network* model, const float* weights, const Examples* data,
                             double* score, double* covariances) {
    [[maybe_unused]] FlushDenormals flush;
    model->evaluate(weights, *data, score, covariances);
}
