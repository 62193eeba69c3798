// The first layer's input, q, k and v depend on (token, position) alone. They are computed once a
// step for the whole vocabulary, and examples gather their rows.
#pragma once

#include "attention.h"
#include "transpose.h"

class TokenTable {
    struct Part { Vec* block; int offset; };

    int width, stride;  // a row is x, q, k and v, each `stride` vectors
    Buffer rows;        // [token][position][4 · stride]

    Vec* row(int token, int position) { return rows + (2 * token + position) * 4 * stride; }

public:
    TokenTable(int vocabulary, int width)
        : width(width), stride(vectors_for(width)), rows(2 * (vocabulary + TILE) * 4 * stride) {}

    void list(std::vector<Buffer*>& accumulators) { accumulators.push_back(&rows); }

    // `write` copies a [width][BOTH] block into the rows of the tokens [first, first + TILE), and
    // `read` copies it back. `part` is 0 for x, 1 for q, 2 for k and 3 for v.
    void write(int first, int part, const Vec* block) {
        for (int c = 0; c < BOTH; c++)
            to_rows<BOTH>(block + c, width, [&](int lane, int chunk, Vec v) LAMBDA {
                row(first + c % HALF * LANES + lane, c / HALF)[part * stride + chunk] = v;
            });
    }

    void read(int first, int part, Vec* block) {
        for (int c = 0; c < BOTH; c++)
            to_lanes<BOTH>(block + c, width, [&](int lane, int chunk) LAMBDA {
                return row(first + c % HALF * LANES + lane, c / HALF)[part * stride + chunk];
            });
    }

    // Gathers the rows of `tokens`, [position][TILE]. If `x` is null, only q, k and v are gathered.
    void gather(const int32_t* tokens, Vec* x, Projections out) {
        const int n = stride;
        const Vec* at[2 * TILE];
        for (int i = 0; i < 2 * TILE; i++) at[i] = row(tokens[i], i / TILE);
        for (int c = 0; c < BOTH; c++) {
            const Vec* const* from = at + c * LANES;
            const Part parts[] = {{x, 0}, {out.q, n}, {out.v, 3 * n}};
            for (auto part : parts)
                if (part.block)
                    to_lanes<BOTH>(part.block + c, width, [=](int lane, int chunk) LAMBDA {
                        return from[lane][part.offset + chunk];
                    });
            if (c < HALF)
                to_lanes<HALF>(out.k + c, width, [=](int lane, int chunk) LAMBDA {
                    return from[lane][2 * n + chunk] - from[TILE + lane][2 * n + chunk];
                });
        }
    }

    // The backward pass of `gather`: adds each example's gradients to the rows of its tokens.
    void scatter_add(const int32_t* tokens, Vec* x, Projections in) {
        const int n = stride;
        Vec* at[2 * TILE];
        for (int i = 0; i < 2 * TILE; i++) at[i] = row(tokens[i], i / TILE);
        for (int c = 0; c < BOTH; c++) {
            Vec* const* to = at + c * LANES;
            const Part parts[] = {{x, 0}, {in.q, n}, {in.v, 3 * n}};
            for (auto part : parts)
                to_rows<BOTH>(part.block + c, width, [=](int lane, int chunk, Vec v) LAMBDA {
                    to[lane][part.offset + chunk] += v;
                });
            if (c < HALF)
                to_rows<HALF>(in.k + c, width, [=](int lane, int chunk, Vec v) LAMBDA {
                    to[lane][2 * n + chunk] += v, to[TILE + lane][2 * n + chunk] -= v;
                });
        }
    }
};
