// The networks of grokops/models/shallow.py on two tokens, forward beside backward.
//
//   quadratic: W₂ (W₁ x)² / (inputs · width)        relu: W₂ relu(W₁ x + b)
//
// x is the tokens' one-hot vectors, so W₁ x is the sum of two rows of a table.
#pragma once

#include "linear.h"
#include "network.h"

class Shallow final : public Network<MLP_COLUMNS, 1> {
    static constexpr int C = MLP_COLUMNS;

    const bool squares;
    const int d, stride, inputs;
    const Affine first;
    const float scale;
    Linear classifier;
    Buffer table, table_gradient;  // W₁ᵀ, [inputs][stride]; the first token's rows include b
    Buffer stream, rows;           // the hidden layer's gradient; the layer itself, transposed

    size_t saved_size() const override { return d * C; }  // the hidden layer

    void load(const float* p) override {
        classifier.load(p);
        for (int i = 0; i < inputs; i++) {
            float* row = floats(table + i * stride);
            for (int j = 0; j < d; j++) row[j] = p[first.weight + j * inputs + i];
            for (int j = 0; !squares && i < shape.vocabulary && j < d; j++) row[j] += p[first.bias + j];
        }
    }

    void unload(const float* p, float* g) override {
        classifier.unload(p, g);
        for (int i = 0; i < inputs; i++) {
            const float* row = floats(table_gradient + i * stride);
            for (int j = 0; j < d; j++) g[first.weight + j * inputs + i] = row[j];
            for (int j = 0; !squares && i < shape.vocabulary && j < d; j++) g[first.bias + j] += row[j];
        }
    }

    // Returns where the row of an example's token at `position` begins in a table.
    int row_at(const Tile& tile, int example, int position) const {
        return (position * shape.vocabulary + tile.tokens[position * EXAMPLES + example]) * stride;
    }

    // Returns one vector of an example's W₁ x + b.
    INLINE Vec summed(const Tile& tile, int example, int chunk) const {
        return table[row_at(tile, example, 0) + chunk] + table[row_at(tile, example, 1) + chunk];
    }

    INLINE Vec activated(Vec x) const { return squares ? x * x : maximum(Vec{}, x); }

    void forward(const Tile& tile, Vec* h) override {
        for (int c = 0; c < C; c++)
            to_lanes<C>(h + c, d, [&](int lane, int chunk) LAMBDA { return activated(summed(tile, c * LANES + lane, chunk)); });
        observe(0, tile, h);
    }

    void scale_logits() {
        for (int i = 0; i < shape.classes * C; i++) logits[i] *= scale;
    }

    void classify(Vec* h, bool wanted) override {
        if (wanted) classifier.forward<C, false>(h, logits, ahead), scale_logits();
    }

    void backward(const Tile& tile, Vec* h) override {
        scale_logits();  // they hold their gradient
        for (int example = 0; example < EXAMPLES; example++)
            for (int chunk = 0; chunk < stride; chunk++) rows[example * stride + chunk] = activated(summed(tile, example, chunk));
        classifier.backward<C, false>(logits, rows, ahead, StoreIn{stream});
        penalise(0, tile, h, stream);
        transpose_block<C>(stream, d, rows);  // `rows` now holds the hidden layer's gradient
        for (int example = 0; example < tile.count; example++) {
            Vec *of_a = table_gradient + row_at(tile, example, 0), *of_b = table_gradient + row_at(tile, example, 1);
            for (int chunk = 0; chunk < stride; chunk++) {
                const Vec x = summed(tile, example, chunk), dh = rows[example * stride + chunk];
                const Vec dx = squares ? 2.0f * x * dh : select(x > 0.0f, dh, Vec{});
                of_a[chunk] += dx, of_b[chunk] += dx;
            }
        }
    }

public:
    explicit Shallow(const Shape& s)
        : Network(s, 1), squares(s.kind == QUADRATIC), d(s.width), stride(vectors_for(d)), inputs(2 * s.vocabulary),
          first{cursor.take(d * inputs), squares ? ABSENT : cursor.take(d)}, scale(squares ? 1.0f / inputs / d : 1),
          classifier(d, s.classes, C, {cursor.take(d * s.classes), ABSENT}), table(inputs * stride),
          table_gradient(inputs * stride), stream(d * C), rows(EXAMPLES * stride) {
        classifier.list(accumulators);
        accumulators.push_back(&table_gradient);
    }
};
