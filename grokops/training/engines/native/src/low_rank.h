// A Linear whose inputs are all B x, for a basis B of few columns: W' B x + b' = (W' B) x + b'.
// W' B is formed once a step, and the examples see only that thin matrix.
#pragma once

#include "linear.h"
#include "transpose.h"

template <int C>
class LowRank {
    static constexpr int AT_ONCE = C * LANES;  // columns of B go through the Linear like examples

    int in, out, rank;
    std::vector<float> folded, folded_gradient;  // W' B as [out][rank], then b'
    Buffer inputs, outputs, rows;

    // Columns [first, first + AT_ONCE) of a [height][rank] matrix, as a block.
    void to_block(const float* matrix, int height, int first, Vec* block) const {
        for (int i = 0; i < height; i++)
            for (int k = 0; k < AT_ONCE; k++)
                floats(block + i * C)[k] = first + k < rank ? matrix[i * rank + first + k] : 0;
    }

    void from_block(const Vec* block, int height, int first, float* matrix) const {
        for (int i = 0; i < height; i++)
            std::copy_n(floats(block + i * C), std::min(AT_ONCE, rank - first), matrix + i * rank + first);
    }

public:
    Linear thin;  // from x

    LowRank(int in, int out, int rank)
        : in(in), out(out), rank(rank), folded(out * (rank + 1)), folded_gradient(folded.size()),
          inputs(in * C), outputs(out * C), rows(AT_ONCE * vectors_for(in)),
          thin(rank, out, C, Cursor().linear(rank, out)) {}

    // `whole` is loaded; `basis` is [in][rank].
    void load(const Linear& whole, const float* basis, Prefetch& ahead) {
        for (int first = 0; first < rank; first += AT_ONCE) {
            to_block(basis, in, first, inputs);
            whole.forward<C, false>(inputs, outputs, ahead);
            from_block(outputs, out, first, folded.data());
        }
        for (int o = 0; o < out; o++) folded[out * rank + o] = whole.folded_bias(o);
        thin.load(folded.data());
    }

    // Passes what `thin` gathered on to `whole`, and writes the gradient of the basis.
    void unload(Linear& whole, const float* basis, float* basis_gradient, Prefetch& ahead) {
        std::fill(folded_gradient.begin(), folded_gradient.end(), 0.0f);
        thin.unload(folded.data(), folded_gradient.data());
        for (int first = 0; first < rank; first += AT_ONCE) {
            to_block(basis, in, first, inputs);
            transpose_block<C>(inputs, in, rows);
            to_block(folded_gradient.data(), out, first, outputs);
            whole.backward<C, false>(outputs, rows, ahead, StoreIn{inputs});
            from_block(inputs, in, first, basis_gradient);
        }
        for (int o = 0; o < out; o++) whole.add_bias_gradient(o, folded_gradient[out * rank + o]);
    }
};
