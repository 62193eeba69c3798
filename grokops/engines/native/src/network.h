// What the networks share: taking one tile of examples through the layers, the loss and the
// penalty. Each thread has a network of its own.
#pragma once

#include <cstring>

#include "geomdr.h"
#include "loss.h"
#include "parameters.h"

// These layouts must match those in library.py.
enum Kind : int32_t { TRANSFORMER, MLP, QUADRATIC, RELU };
enum Loss : int32_t { SOFTMAX, STABLEMAX, SQUARED_ERROR };
struct Shape {
    Kind kind;
    int32_t vocabulary, classes, width, feedforward, depth, heads, embedding;
    Loss loss;
    int32_t float64_loss;
};
// The examples are taken in the `order` of these indices, or as they stand if it is null.
struct Examples { const int64_t *pairs, *labels, *order; int64_t count; };

// Arrays of the caller's: one for each hidden layer, [token][example][width], and then the logits,
// [example][classes]. They hold either activations or their gradients, and any may be null.
typedef float* const* Handed;

// A tile is COLUMNS vectors of examples. Each example has TOKENS rows in a hidden layer.
template <int COLUMNS, int TOKENS>
class Network {
public:
    static constexpr int EXAMPLES = COLUMNS * LANES;
    typedef Geometry<COLUMNS, TOKENS> LayerGeometry;

    // What a pass does besides taking the examples through the network.
    struct Pass {
        const Examples& data;
        uint32_t layers = 0;                    // one bit for each layer to observe, or to penalise
        const LayerGeometry* geometry = nullptr;
        Handed handed = nullptr;                // activations to give, or gradients to add
        bool waited = false;                    // other tiles came between forward and backward
    };

    struct Tile {
        const Pass& pass;
        int32_t tokens[2 * EXAMPLES] = {};  // [position][example]; padding is token 0
        int64_t index[EXAMPLES] = {};       // of each example in the data
        Ints labels[COLUMNS] = {};
        Vec real[COLUMNS] = {};  // 1, or 0 for padding
        int count;

        // Takes examples from place `first` in the order, stopping before `end`.
        Tile(const Pass& pass, int64_t first, int64_t end)
            : pass(pass), count(int(std::min<int64_t>(EXAMPLES, end - first))) {
            const Examples& data = pass.data;
            for (int i = 0; i < count; i++) {
                const int64_t example = index[i] = data.order ? data.order[first + i] : first + i;
                tokens[i] = int32_t(data.pairs[2 * example]);
                tokens[EXAMPLES + i] = int32_t(data.pairs[2 * example + 1]);
                labels[i / LANES][i % LANES] = int32_t(data.labels[example]);
                real[i / LANES][i % LANES] = 1;
            }
        }
    };

    struct Score { double loss = 0, right = 0; };  // summed over examples

    const Shape shape;
    Cursor cursor;
    Prefetch ahead;
    std::vector<Moments> moments;       // for each hidden layer
    std::vector<Buffer*> accumulators;  // all that `backward` adds to; the caller clears them

    virtual ~Network() = default;

    // A step calls `load`, then `to_hidden` and `from_the_loss` for each tile, and finally `unload`.
    virtual size_t saved_size() const = 0;  // the size of a tile's `memory`, in vectors
    virtual void load(const float* p) = 0;
    virtual void unload(const float* p, float* g) = 0;  // `g` starts at zero

    void to_hidden(const Tile& tile, Vec* memory) {
        forward(tile, memory);
        if (float* out = handed(tile, moments.size())) {
            classify(memory, true);
            give<1>(tile, logits, shape.classes, out);
        }
    }

    // The loss counts with `weight`, which is 0 if the caller has a loss of its own.
    // Unless `score` is null, the examples' losses are added to it.
    void from_the_loss(const Tile& tile, Vec* memory, float weight, Score* score) {
        classify(memory, weight != 0);
        if (weight != 0) loss(tile, weight, score);
        else logits.clear();
        if (const float* added = handed(tile, moments.size())) take<1>(tile, added, shape.classes, logits);
        backward(tile, memory);
    }

    void evaluate(const Tile& tile, Vec* memory, Score& score) {
        forward(tile, memory);
        classify(memory, true);
        for (int c = 0; c < COLUMNS; c++) {
            const Ints right = predict<COLUMNS>(logits + c, shape.classes) == tile.labels[c];
            score.right += total(select(right, tile.real[c], Vec{}));
        }
        loss(tile, 0, &score);
    }

protected:
    Buffer logits;

    Network(const Shape& s, int hidden_layers)
        : shape(s), moments(hidden_layers, Moments(s.width)), logits(s.classes * COLUMNS),
          block(std::max(s.width * TOKENS, s.classes) * COLUMNS), spare(EXAMPLES * TOKENS * vectors_for(s.width)) {}

    // Calls `observe` for each hidden layer.
    virtual void forward(const Tile& tile, Vec* memory) = 0;
    // Prepares the classifier's input, and fills `logits` if they are wanted.
    virtual void classify(Vec* memory, bool wanted) = 0;
    // Starts from the gradient that has overwritten `logits`. Calls `penalise` for each hidden layer.
    virtual void backward(const Tile& tile, Vec* memory) = 0;

    void observe(int layer, const Tile& tile, const Vec* h) {
        if (tile.pass.layers >> layer & 1)
            moments[layer].template observe<COLUMNS, TOKENS>(h, tile.real, tile.count, block, spare, ahead);
        if (float* out = handed(tile, layer)) give<TOKENS>(tile, h, shape.width, out);
    }

    void penalise(int layer, const Tile& tile, const Vec* h, Vec* dh) {
        if (tile.pass.layers >> layer & 1)
            tile.pass.geometry[layer].add_gradient(h, tile.real, dh, block, spare, ahead);
        if (const float* added = handed(tile, layer)) take<TOKENS>(tile, added, shape.width, dh);
    }

private:
    Buffer block, spare;  // scratch for the covariance, the penalty and `take`

    static float* handed(const Tile& tile, size_t which) { return tile.pass.handed ? tile.pass.handed[which] : nullptr; }

    // Copies a vector to or from a row, of which `left` floats remain.
    static INLINE void copy(void* to, const void* from, int left) {
        if (left >= LANES) std::memcpy(to, from, sizeof(Vec));
        else std::memcpy(to, from, left * sizeof(float));
    }

    // Returns where, in a handed array, the row of a lane of a block's column c begins.
    static size_t row_of(const Tile& tile, int c, int lane, int width) {
        return (c / COLUMNS * tile.pass.data.count + tile.index[c % COLUMNS * LANES + lane]) * width;
    }

    // Writes a block, which has ROWS rows for each example, to a handed array.
    template <int ROWS>
    void give(const Tile& tile, const Vec* values, int width, float* out) const {
        for (int c = 0; c < COLUMNS * ROWS; c++)
            to_rows<COLUMNS * ROWS>(values + c, width, [&](int lane, int chunk, Vec v) LAMBDA {
                if (c % COLUMNS * LANES + lane < tile.count)
                    copy(out + row_of(tile, c, lane, width) + chunk * LANES, &v, width - chunk * LANES);
            });
    }

    // Adds the tile's rows of a handed array to a block.
    template <int ROWS>
    void take(const Tile& tile, const float* added, int width, Vec* values) {
        for (int c = 0; c < COLUMNS * ROWS; c++)
            to_lanes<COLUMNS * ROWS>(block + c, width, [&](int lane, int chunk) LAMBDA {
                Vec v = {};
                if (c % COLUMNS * LANES + lane < tile.count)
                    copy(&v, added + row_of(tile, c, lane, width) + chunk * LANES, width - chunk * LANES);
                return v;
            });
        const Vec* taken = block;
        for (int i = 0; i < width * COLUMNS * ROWS; i++) values[i] += taken[i];
    }

    // Overwrites `logits` with the loss's gradient times `weight`.
    void loss(const Tile& tile, float weight, Score* score) {
        const bool stablemax = shape.loss == STABLEMAX;
        auto function = stablemax ? rounded_loss<COLUMNS, true> : rounded_loss<COLUMNS, false>;
        if (shape.float64_loss) function = stablemax ? precise_stablemax_loss<COLUMNS> : precise_softmax_loss<COLUMNS>;
        if (shape.loss == SQUARED_ERROR) function = squared_error<COLUMNS>;
        double losses[LANES];
        for (int c = 0; c < COLUMNS; c++) {
            function(logits + c, shape.classes, tile.labels[c], tile.real[c] * weight, score ? losses : nullptr);
            for (int lane = 0; score && lane < LANES && c * LANES + lane < tile.count; lane++)
                score->loss += losses[lane];
        }
    }
};
