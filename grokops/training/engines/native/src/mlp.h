// The MLP of grokops/models.py, with any of its four blocks, forward beside backward.
//
// h₀ = P e + b for the joined embeddings e, so it is B x for the basis B = [P b] and x = (e, 1).
// Its LayerNorm is too, with each column of B centred and x scaled by 1 / √(variance + ε). The
// first block's first matrix is therefore a LowRank.
#pragma once

#include <optional>

#include "gelu.h"
#include "layernorm.h"
#include "low_rank.h"
#include "network.h"

class Mlp final : public TiledNetwork<MLP_COLUMNS, 1> {
    static constexpr int C = MLP_COLUMNS;

    struct Block {
        Affine norm;
        Linear up;
        std::optional<Linear> down;          // unless the block is single
        std::optional<ScaleShift<C>> after;  // if its LayerNorm comes last

        Block(const Shape& s, int f, Cursor& at)
            : norm(at.norm(s.width)), up(s.width, f, C, at.linear(s.width, f), s.post_norm ? NO_NORM : norm) {
            if (!s.single) down.emplace(f, s.width, C, at.linear(f, s.width));
            if (s.post_norm) after.emplace(s.width, norm);
        }
    };

    const int d, f, joined, rank;
    const size_t embedding;
    const Affine projection;
    Linear project;
    std::vector<Block> blocks;
    Linear classifier;
    LowRank<C> first;
    std::vector<float> basis, basis_gradient;  // [d][rank]
    std::vector<double> embedding_gradient;
    const float* weights = nullptr;  // from `load` on
    Buffer embedded, coordinates, dembedded, stream, normed, scratch, inner, rows;

    // A tile's memory is h₀, then for each block those of these that it has, in this order.
    struct Saved { Vec *input, *slope, *gelu, *normed, *output; };
    size_t gelu_size() const { return shape.single ? 0 : f * C; }
    size_t normed_size() const { return shape.post_norm ? (d + 1) * C : 0; }
    size_t block_size() const { return (d + f) * C + gelu_size() + normed_size(); }
    size_t saved_size() const override { return d * C + shape.depth * block_size(); }

    Vec* hidden(Vec* memory, int layer) const { return memory + layer * block_size(); }

    Saved saved_in(Vec* memory, int block) {
        Vec *input = hidden(memory, block), *slope = input + d * C, *gelu = slope + f * C;
        return {input, slope, shape.single ? inner : gelu, gelu + gelu_size(), hidden(memory, block + 1)};
    }

    std::vector<Block> make_blocks() {
        std::vector<Block> made;
        for (int i = 0; i < shape.depth; i++) made.emplace_back(shape, f, cursor);
        return made;
    }

    template <class Visit>
    void each_linear(Visit visit) {
        visit(project), visit(classifier);
        for (Block& block : blocks) {
            visit(block.up);
            if (block.down) visit(*block.down);
        }
    }

    size_t basis_place(int i, int k) const {
        return k < joined ? projection.weight + i * joined + k : projection.bias + i;
    }

    void centre_columns(std::vector<float>& matrix) const {
        for (int k = 0; k < rank; k++) {
            double sum = 0;
            for (int i = 0; i < d; i++) sum += matrix[i * rank + k];
            for (int i = 0; i < d; i++) matrix[i * rank + k] -= float(sum / d);
        }
    }

    void load(const float* p) override {
        weights = p;
        each_linear([&](Linear& linear) { linear.load(p); });
        for (Block& block : blocks)
            if (block.after) block.after->load();
        for (int i = 0; i < d; i++)
            for (int k = 0; k < rank; k++) basis[i * rank + k] = p[basis_place(i, k)];
        if (!shape.post_norm) centre_columns(basis);
        first.load(blocks[0].up, basis.data(), ahead);
        std::fill(embedding_gradient.begin(), embedding_gradient.end(), 0.0);
    }

    void unload(const float* p, float* g) override {
        first.unload(blocks[0].up, basis.data(), basis_gradient.data(), ahead);
        if (!shape.post_norm) centre_columns(basis_gradient);
        for (int i = 0; i < d; i++)
            for (int k = 0; k < rank; k++) g[basis_place(i, k)] = basis_gradient[i * rank + k];
        each_linear([&](Linear& linear) { linear.unload(p, g); });
        for (Block& block : blocks)
            if (block.after) block.after->unload(g);
        std::copy(embedding_gradient.begin(), embedding_gradient.end(), g + embedding);
    }

    // visit(its place in the embedding table, its place in a [joined][C] block), for each value of e.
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

    // What scales x: of h₀'s LayerNorm, which `normed` holds, if the first block has one.
    Vec input_scale(int c) const { return shape.post_norm ? splat(1) : normed[d * C + c]; }

    void find_coordinates() {
        for (int c = 0; c < C; c++) {
            const Vec scale = coordinates[joined * C + c] = input_scale(c);
            for (int k = 0; k < joined; k++) coordinates[k * C + c] = embedded[k * C + c] * scale;
        }
    }

    // What a block's first matrix is applied to.
    const Vec* prepare_input(int block, const Vec* h) {
        if (!shape.post_norm) layernorm<C>(h, d, normed);
        if (block > 0) return shape.post_norm ? h : normed;
        find_coordinates();
        return coordinates;
    }

    void forward(const Tile& tile, Vec* memory, uint32_t observed) override {
        embed(tile);
        project.forward<C>(embedded, memory, ahead);
        if (observed & 1) observe(0, tile, memory);
        for (int i = 0; i < shape.depth; i++) {
            Block& block = blocks[i];
            const Saved s = saved_in(memory, i);
            (i ? block.up : first.thin).forward<C>(prepare_input(i, s.input), s.gelu, ahead);
            gelu(s.gelu, s.slope, f * C);
            Vec* sum = block.after ? scratch : s.output;
            if (block.down) block.down->forward<C, true, true>(s.gelu, sum, ahead, s.input);
            else for (int j = 0, end = d * C; j < end; j++) sum[j] = s.input[j] + s.gelu[j];
            if (block.after) {
                layernorm<C>(sum, d, s.normed);
                block.after->forward(weights, s.normed, s.output);
            }
            if (observed >> (i + 1) & 1) observe(i + 1, tile, s.output);
        }
    }

    void classify(Vec* memory) override { classifier.forward<C>(hidden(memory, shape.depth), logits, ahead); }

    // `stream` carries the residual stream's gradient down through the blocks.
    void backward(const Tile& tile, Vec* memory, uint32_t penalised) override {
        Vec *dh = stream, *dinner = inner;
        transpose_block<C>(hidden(memory, shape.depth), d, rows);
        classifier.backward<C>(logits, rows, ahead, StoreIn{dh});
        embed(tile);
        for (int i = shape.depth - 1; i >= 0; i--) {
            Block& block = blocks[i];
            const Saved s = saved_in(memory, i);
            if (penalised >> (i + 1) & 1) penalise(i + 1, tile, s.output, dh);
            if (block.after) {
                block.after->backward(weights, s.normed, dh, scratch);
                layernorm_backward<C>(s.normed, scratch, d, StoreIn{dh});
            }
            auto through_gelu = [=](int j, Vec dg) LAMBDA { dinner[j] = dg * s.slope[j]; };
            if (block.down) {
                transpose_block<C>(s.gelu, f, rows);
                block.down->backward<C>(dh, rows, ahead, through_gelu);
            } else {
                for (int j = 0, end = d * C; j < end; j++) through_gelu(j, dh[j]);
            }
            transpose_block<C>(prepare_input(i, s.input), i ? d : rank, rows);
            if (i == 0) {
                first_backward(dinner, dh);
            } else if (block.after) {
                block.up.backward<C>(dinner, rows, ahead, AddTo{dh});
            } else {
                block.up.backward<C>(dinner, rows, ahead, StoreIn{scratch});
                layernorm_backward<C>(normed, scratch, d, AddTo{dh});
            }
        }
        if (penalised & 1) penalise(0, tile, memory, dh);
        transpose_block<C>(embedded, joined, rows);
        project.backward<C>(dh, rows, ahead, AddTo{dembedded});
        each_embedded(tile, [de = floats(dembedded), table = embedding_gradient.data()](int to, int from) LAMBDA {
            table[to] += de[from];
        });
    }

    // Through x = (e, 1) · scale: to e, into `dembedded`, and by way of the scale to h₀.
    void first_backward(const Vec* dinner, Vec* dh) {
        Vec *dx = dembedded, along[C];
        const Vec *x = coordinates, *y = normed;
        first.thin.backward<C>(dinner, rows, ahead, StoreIn{dx});
        if (shape.post_norm) return;
        sum_features<C>(rank, along, [=](int j, int) LAMBDA { return dx[j] * x[j]; });
        for (int c = 0; c < C; c++) {
            const Vec scale = input_scale(c);
            along[c] *= scale / float(d);
            for (int k = 0; k < joined; k++) dx[k * C + c] *= scale;
        }
        for (int i = 0, end = d; i < end; i++)
            UNROLL for (int c = 0; c < C; c++) dh[i * C + c] -= y[i * C + c] * along[c];
    }

public:
    explicit Mlp(const Shape& s)
        : TiledNetwork(s, s.depth + 1), d(s.width), f(s.single ? d : s.feedforward), joined(2 * s.embedding),
          rank(joined + 1), embedding(cursor.take(s.vocabulary * s.embedding)),
          projection(cursor.linear(joined, d)), project(joined, d, C, projection), blocks(make_blocks()),
          classifier(d, s.vocabulary, C, cursor.linear(d, s.vocabulary)), first(d, f, rank), basis(d * rank),
          basis_gradient(d * rank), embedding_gradient(s.vocabulary * s.embedding), embedded(joined * C),
          coordinates(rank * C), dembedded(rank * C), stream(d * C), normed((d + 1) * C), scratch(d * C),
          inner(f * C), rows(EXAMPLES * vectors_for(std::max({d, f, rank}))) {}
};
