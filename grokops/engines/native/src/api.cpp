// The C interface that library.py loads. It is compiled once for each instruction set.
// Buffer sizes and token ranges are checked in Python, before they get here.
#include <exception>

#include "adamw.h"
#include "mlp.h"
#include "passes.h"
#include "shallow.h"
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

// Returns false if the action ran out of memory or could not start a thread.
template <class Action>
bool succeeds(Action action) try {
    action();
    return true;
} catch (const std::exception&) {
    return false;
}

EXPORT bool grokops_create(const Shape* shape, int32_t threads, Passes** made) {
    return succeeds([&] {
        if (shape->kind == TRANSFORMER) *made = new PassesOf<Transformer>(*shape, threads);
        else if (shape->kind == MLP) *made = new PassesOf<Mlp>(*shape, threads);
        else *made = new PassesOf<Shallow>(*shape, threads);
    });
}

EXPORT void grokops_destroy(Passes* passes) { delete passes; }

EXPORT int64_t grokops_parameters(const Passes* passes) { return passes->parameters(); }

EXPORT bool grokops_forward(Passes* passes, const float* weights, const Examples* data, const Penalty* penalty,
                            Handed activations) {
    return succeeds([&] { passes->forward(weights, *data, *penalty, activations); });
}

EXPORT bool grokops_backward(Passes* passes, Handed gradients, bool has_loss, float* gradient, double* loss) {
    return succeeds([&] { passes->backward(gradients, has_loss, gradient, loss); });
}

EXPORT bool grokops_evaluate(Passes* passes, const float* weights, const Examples* data, double* score,
                             double* covariances) {
    return succeeds([&] { passes->evaluate(weights, *data, score, covariances); });
}

EXPORT void grokops_adamw(const Passes* passes, const AdamW* settings, int64_t step,
                          float* weights, const float* gradient, float* first, float* second) {
    [[maybe_unused]] FlushDenormals flush;
    adamw(*settings, step, passes->parameters(), weights, gradient, first, second);
}
