// The paper's MLP, as in grokops/models/mlp.py, forward beside backward.
//
//   h₀ = layernorm(gelu(W e + b)), for the joined embeddings e
//   h  = layernorm(h + gelu(W h + b)), for each block
#pragma once

#include "gelu.h"
#include "layernorm.h"
#include "linear.h"
#include "network.h"

class Mlp final : public Network<MLP_COLUMNS, 1> {
    static constexpr int C = MLP_COLUMNS;

    struct Layer {
        Linear linear;
        ScaleShift<C> norm;
    };

    const int d, joined;
    const size_t embedding;
    std::vector<Layer> layers;  // the input layer, then the blocks
    Linear classifier;
    Buffer embedding_gradient;
    const float* weights = nullptr;  // set by `load`
    Buffer embedded, hidden, stream, scratch, rows;

    // A tile saves these for each layer. The layer's output is cheap to recompute from `normed`.
    struct Saved { Vec *slope, *normed; };
    size_t layer_size() const { return (2 * d + 1) * C; }
    size_t saved_size() const override { return layers.size() * layer_size(); }

    Saved saved_in(Vec* memory, int layer) const {
        Vec* slope = memory + layer * layer_size();
        return {slope, slope + d * C};
    }

    std::vector<Layer> make_layers() {
        std::vector<Layer> made;
        const Affine projection = cursor.linear(joined, d);
        made.push_back({Linear(joined, d, C, projection), ScaleShift<C>(d, cursor.norm(d))});
        for (int i = 0; i < shape.depth; i++) {
            const Affine norm = cursor.norm(d);
            made.push_back({Linear(d, d, C, cursor.linear(d, d)), ScaleShift<C>(d, norm)});
        }
        return made;
    }

    void load(const float* p) override {
        weights = p;
        for (Layer& layer : layers) layer.linear.load(p);
        classifier.load(p);
    }

    void unload(const float* p, float* g) override {
        for (Layer& layer : layers) layer.linear.unload(p, g), layer.norm.unload(g);
        classifier.unload(p, g);
        std::copy_n(floats(embedding_gradient), shape.vocabulary * shape.embedding, g + embedding);
    }

    // For each value of e, calls visit(index in the embedding table, index in a [joined][C] block).
    template <class Visit>
    void each_embedded(const Tile& tile, Visit visit) const {
        const int size = shape.embedding;
        for (int position = 0; position < 2; position++)
            for (int t = 0; t < EXAMPLES; t++) {
                const int row = tile.tokens[position * EXAMPLES + t] * size;
                for (int i = 0; i < size; i++) visit(row + i, (position * size + i) * EXAMPLES + t);
            }
    }

    void embed(const Tile& tile) {
        each_embedded(tile, [e = floats(embedded), table = weights + embedding](int from, int to) LAMBDA {
            e[to] = table[from];
        });
    }

    // Puts a layer's output in `hidden`.
    void output_of(int layer, Vec* memory) {
        layers[layer].norm.forward(weights, saved_in(memory, layer).normed, hidden);
    }

    void forward(const Tile& tile, Vec* memory) override {
        Vec *h = hidden, *sum = scratch;
        embed(tile);
        for (int i = 0; i <= shape.depth; i++) {
            const Saved s = saved_in(memory, i);
            layers[i].linear.forward<C>(i ? hidden : embedded, sum, ahead);
            gelu(sum, s.slope, d * C);  // `sum` held W h + b, and now holds its GELU
            for (int j = 0, end = i ? d * C : 0; j < end; j++) sum[j] += h[j];
            layernorm<C>(sum, d, s.normed);
            output_of(i, memory);
            observe(i, tile, h);
        }
    }

    void classify(Vec* memory, bool wanted) override {
        output_of(shape.depth, memory);
        if (wanted) classifier.forward<C>(hidden, logits, ahead);
    }

    // `stream` carries the gradient of each layer's output down through the layers. Each iteration
    // starts with that output in `hidden`. `rows` holds the transposed input of the next Linear.
    void backward(const Tile& tile, Vec* memory) override {
        Vec* dh = stream;
        transpose_block<C>(hidden, d, rows);
        classifier.backward<C>(logits, rows, ahead, StoreIn{dh});
        for (int i = shape.depth; i >= 0; i--) {
            Layer& layer = layers[i];
            const Saved s = saved_in(memory, i);
            penalise(i, tile, hidden, dh);
            // The output is no longer needed, so `hidden` is reused for the gradient of `normed`.
            // `scratch` receives the gradient of W h + b.
            Vec *dnormed = hidden, *dlinear = scratch;
            layer.norm.backward(weights, s.normed, dh, dnormed);
            layernorm_backward<C>(s.normed, dnormed, d, [=](int j, Vec dsum) LAMBDA {
                dh[j] = dsum, dlinear[j] = dsum * s.slope[j];
            });
            if (i > 0) {
                output_of(i - 1, memory);  // `hidden` now holds this layer's input
                transpose_block<C>(hidden, d, rows);
                layer.linear.backward<C>(dlinear, rows, ahead, AddTo{dh});
            } else {
                embedding_backward(tile, dlinear);
            }
        }
    }

    void embedding_backward(const Tile& tile, const Vec* dlinear) {
        embed(tile);
        transpose_block<C>(embedded, joined, rows);
        Vec* de = embedded;  // `rows` has a copy of e, so `embedded` is reused for e's gradient
        layers[0].linear.backward<C>(dlinear, rows, ahead, StoreIn{de});
        each_embedded(tile, [de = floats(de), table = floats(embedding_gradient)](int to, int from) LAMBDA {
            table[to] += de[from];
        });
    }

public:
    explicit Mlp(const Shape& s)
        : Network(s, s.depth + 1), d(s.width), joined(2 * s.embedding),
          embedding(cursor.take(s.vocabulary * s.embedding)), layers(make_layers()),
          classifier(d, s.classes, C, cursor.linear(d, s.classes)),
          embedding_gradient(vectors_for(s.vocabulary * s.embedding)), embedded(joined * C), hidden(d * C), stream(d * C),
          scratch(d * C), rows(EXAMPLES * vectors_for(std::max(d, joined))) {
        for (Layer& layer : layers) layer.linear.list(accumulators), layer.norm.list(accumulators);
        classifier.list(accumulators);
        accumulators.push_back(&embedding_gradient);
    }
};
