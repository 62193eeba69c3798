// The Transformer of grokops/models/transformer.py, a tile of examples at a time, forward beside backward.
#pragma once

#include "gelu.h"
#include "layernorm.h"
#include "linear.h"
#include "network.h"
#include "token_table.h"

struct Layer {
    Affine norm, qkv;
    Linear q, k, v, out;
    Affine feedforward_norm;
    Linear up, down;

    // The first layer projects each token's key. Later layers project only the keys' difference.
    Layer(int d, int f, Cursor& at, bool first)
        : norm(at.norm(d)), qkv(at.linear(d, 3 * d)), q(d, d, BOTH, qkv, norm),
          k(d, d, first ? BOTH : HALF, {qkv.weight + d * d, qkv.bias + d}, norm),
          v(d, d, BOTH, {qkv.weight + 2 * d * d, qkv.bias + 2 * d}, norm), out(d, d, BOTH, at.linear(d, d)),
          feedforward_norm(at.norm(d)), up(d, f, BOTH, at.linear(d, f), feedforward_norm),
          down(f, d, BOTH, at.linear(f, d)) {}
};

class Transformer final : public Network<HALF, 2> {
    const int d, f;
    const size_t position, embedding;
    std::vector<Layer> layers;
    const Affine norm;
    Linear classifier;
    TokenTable table, table_gradient;
    // These buffers are reused throughout a step. `weights` holds attention's σ, and q, k and v
    // belong to the first layer. `rows` holds the transposed input of a Linear's backward pass.
    Buffer stream, normed, scratch, weights, q, k, v, inner, rows;

    // The activations of a layer that the backward pass needs and cannot recompute cheaply.
    struct Saved { Vec *normed, *gelu, *slope, *output; Projections qkv; };
    size_t feedforward_size() const { return (2 * d + 1 + 2 * f) * BOTH; }
    size_t projections_size() const { return d * (2 * BOTH + HALF); }
    size_t saved_size() const override {
        return shape.depth * feedforward_size() + (shape.depth - 1) * projections_size();
    }

    Saved saved_in(Vec* tile, int layer) {
        Vec* at = tile + layer * (feedforward_size() + projections_size());
        Vec *before = layer ? at - projections_size() : nullptr, *gelu = at + (d + 1) * BOTH;
        return {at, gelu, gelu + f * BOTH, gelu + 2 * f * BOTH,
                layer ? Projections{before, before + 2 * d * BOTH, before + d * BOTH} : Projections{q, k, v}};
    }

    std::vector<Layer> make_layers() {
        std::vector<Layer> made;
        for (int i = 0; i < shape.depth; i++) made.emplace_back(d, f, cursor, i == 0);
        return made;
    }

    template <class Visit>
    void each_linear(Visit visit) {
        for (Layer& l : layers)
            for (Linear* linear : {&l.q, &l.k, &l.v, &l.out, &l.up, &l.down}) visit(*linear);
        visit(classifier);
    }

    // Writes the embeddings of the tokens [first, first + TILE), at both positions, to `stream`,
    // and their LayerNorm to `normed`.
    void embed(const float* p, int first) {
        for (int i = 0; i < d; i++)
            for (int t = 0; t < TILE; t++) {
                const float value = first + t < shape.vocabulary ? p[embedding + (first + t) * d + i] : 0;
                floats(stream + i * BOTH)[t] = value + p[position + i];
                floats(stream + i * BOTH)[TILE + t] = value + p[position + d + i];
            }
        layernorm<BOTH>(stream, d, normed);
    }

    void load(const float* p) override {
        each_linear([&](Linear& linear) { linear.load(p); });
        for (int first = 0; first < shape.vocabulary; first += TILE) {
            embed(p, first);
            table.write(first, 0, stream);
            int part = 1;
            for (Linear* linear : {&layers[0].q, &layers[0].k, &layers[0].v}) {
                linear->forward<BOTH>(normed, scratch, ahead);  // `scratch`: q, k and v in turn
                table.write(first, part++, scratch);
            }
        }
    }

    void unload(const float* p, float* g) override {
        for (int first = 0; first < shape.vocabulary; first += TILE) {
            embed(p, first);
            transpose_block<BOTH>(normed, d, rows);
            scratch.clear();  // `scratch` now sums the gradient of `normed`
            int part = 1;
            for (Linear* linear : {&layers[0].q, &layers[0].k, &layers[0].v}) {
                table_gradient.read(first, part++, q);  // `q`: the gradients of q, k and v in turn
                // A key's bias cancels in k0 − k1; its gradient would be rounding noise.
                if (linear == &layers[0].k) linear->backward<BOTH, false>(q, rows, ahead, AddTo{scratch});
                else linear->backward<BOTH>(q, rows, ahead, AddTo{scratch});
            }
            table_gradient.read(first, 0, stream);  // `stream`: the gradient of the embeddings
            layernorm_backward<BOTH>(normed, scratch, d, AddTo{stream});
            for (int i = 0; i < d; i++)
                for (int t = 0; t < std::min(TILE, shape.vocabulary - first); t++) {
                    const float* dx = floats(stream + i * BOTH);
                    g[embedding + (first + t) * d + i] = dx[t] + dx[TILE + t];
                    g[position + i] += dx[t], g[position + d + i] += dx[TILE + t];
                }
        }
        each_linear([&](Linear& linear) { linear.unload(p, g); });
    }

    // Writes the LayerNorm of a later layer's input to `normed`, and the difference between its
    // first and second token to `inner`.
    void normalise_input(const Vec* x) {
        layernorm<BOTH>(x, d, normed);
        for (int i = 0; i < d; i++)
            UNROLL for (int c = 0; c < HALF; c++)
                inner[i * HALF + c] = normed[i * BOTH + c] - normed[i * BOTH + HALF + c];
    }

    void forward(const Tile& tile, Vec* memory) override {
        const Vec* x = stream;
        for (int i = 0; i < shape.depth; i++) {
            Layer& layer = layers[i];
            const Saved s = saved_in(memory, i);
            if (i == 0) {
                table.gather(tile.tokens, stream, s.qkv);
            } else {
                normalise_input(x);
                layer.k.forward<HALF, false>(inner, s.qkv.k, ahead);
                layer.q.forward<BOTH>(normed, s.qkv.q, ahead);
                layer.v.forward<BOTH>(normed, s.qkv.v, ahead);
            }
            attend(s.qkv, d, shape.heads, weights, scratch);  // `scratch`: the mixed values
            layer.out.forward<BOTH, true, true>(scratch, stream, ahead, x);
            layernorm<BOTH>(stream, d, s.normed);  // `stream` holds x + attention's output
            layer.up.forward<BOTH>(s.normed, s.gelu, ahead);
            gelu(s.gelu, s.slope, f * BOTH);  // in place: `s.gelu` held GELU's input
            layer.down.forward<BOTH, true, true>(s.gelu, s.output, ahead, stream);
            observe(i, tile, s.output);
            x = s.output;
        }
    }

    void classify(Vec* memory, bool wanted) override {
        const Vec* h = saved_in(memory, shape.depth - 1).output;
        for (int i = 0; i < d; i++)
            UNROLL for (int c = 0; c < HALF; c++)
                scratch[i * HALF + c] = (h[i * BOTH + c] + h[i * BOTH + HALF + c]) * 0.5f;
        layernorm<HALF>(scratch, d, normed);  // `scratch` holds the mean of the two tokens
        if (wanted) classifier.forward<HALF>(normed, logits, ahead);
    }

    // `stream` carries the residual stream's gradient down through the layers. On entry, `normed`
    // still holds the classifier's input. `inner` is reused for the gradient of GELU's input.
    void backward(const Tile& tile, Vec* memory) override {
        Vec *dh = stream, *dinner = inner;
        transpose_block<HALF>(normed, d, rows);
        classifier.backward<HALF>(logits, rows, ahead, StoreIn{scratch});
        // `scratch` holds the gradient of the classifier's input.
        layernorm_backward<HALF>(normed, scratch, d, [=](int i, Vec dx) LAMBDA {
            dh[i / HALF * BOTH + i % HALF] = dh[i / HALF * BOTH + HALF + i % HALF] = dx * 0.5f;
        });
        for (int i = shape.depth - 1; i >= 0; i--) {
            Layer& layer = layers[i];
            const Saved s = saved_in(memory, i);
            penalise(i, tile, s.output, dh);
            transpose_block<BOTH>(s.gelu, f, rows);
            layer.down.backward<BOTH>(dh, rows, ahead, [=](int j, Vec dg) LAMBDA { dinner[j] = dg * s.slope[j]; });
            transpose_block<BOTH>(s.normed, d, rows);
            layer.up.backward<BOTH>(dinner, rows, ahead, StoreIn{scratch});
            // `scratch` holds the gradient of `s.normed`.
            layernorm_backward<BOTH>(s.normed, scratch, d, AddTo{dh});

            // If this tile has waited, others have overwritten the first layer's q, k and v.
            if (i == 0 && tile.pass.waited) table.gather(tile.tokens, nullptr, s.qkv);
            attend(s.qkv, d, shape.heads, weights, scratch);  // `scratch`: the mixed values again
            transpose_block<BOTH>(scratch, d, rows);
            layer.out.backward<BOTH>(dh, rows, ahead, StoreIn{scratch});
            // `scratch` holds the mixed values' gradient. `s.qkv` is overwritten with its gradient.
            attend_backward(s.qkv, d, shape.heads, weights, scratch);
            if (i == 0) table_gradient.scatter_add(tile.tokens, dh, s.qkv);
            else projections_backward(layer, saved_in(memory, i - 1).output, s.qkv);
        }
    }

    // Backpropagates through a later layer's q, k and v into `stream`. `normed` is recomputed from
    // the layer's input x, and `scratch` sums its gradient.
    void projections_backward(Layer& layer, const Vec* x, Projections dy) {
        Vec* dnormed = scratch;
        layernorm<BOTH>(x, d, normed);
        transpose_block<BOTH>(normed, d, rows);
        layer.q.backward<BOTH>(dy.q, rows, ahead, StoreIn{dnormed});
        layer.v.backward<BOTH>(dy.v, rows, ahead, AddTo{dnormed});
        const int token = TILE * vectors_for(d);
        // The first half of `rows` becomes the first token minus the second, which is k's input.
        for (int i = 0; i < token; i++) rows[i] -= rows[token + i];
        layer.k.backward<HALF, false>(dy.k, rows, ahead, [=](int i, Vec dx) LAMBDA {
            dnormed[i / HALF * BOTH + i % HALF] += dx, dnormed[i / HALF * BOTH + HALF + i % HALF] -= dx;
        });
        layernorm_backward<BOTH>(normed, dnormed, d, AddTo{stream});
    }

public:
    explicit Transformer(const Shape& s)
        : Network(s, s.depth), d(s.width), f(s.feedforward), position(cursor.take(2 * d)),
          embedding(cursor.take(s.vocabulary * d)), layers(make_layers()), norm(cursor.norm(d)),
          classifier(d, s.classes, HALF, cursor.linear(d, s.classes), norm), table(s.vocabulary, d),
          table_gradient(s.vocabulary, d), stream(d * BOTH), normed((d + 1) * BOTH),
          scratch(d * BOTH), weights(s.heads * BOTH), q(d * BOTH), k(d * HALF), v(d * BOTH),
          inner(std::max(d, f) * BOTH), rows(2 * TILE * vectors_for(std::max(d, f))) {
        each_linear([&](Linear& linear) { linear.list(accumulators); });
        table_gradient.list(accumulators);
    }
};
