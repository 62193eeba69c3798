// The pass that both networks share. It takes the examples through the network, the loss and the
// penalty, one tile at a time.
#pragma once

#include "geomdr.h"
#include "loss.h"
#include "parameters.h"

// These layouts must match those in library.py.
struct Shape {
    int32_t mlp, vocabulary, width, feedforward, depth, heads, embedding;
    int32_t stablemax, float64_loss;
};
struct Examples { const int64_t *pairs, *labels; int64_t count; };

class Network {
protected:
    Cursor cursor;

public:
    virtual ~Network() = default;
    size_t parameters() const { return cursor.next; }

    // Writes the gradient of the mean cross-entropy plus the penalty to g.
    virtual void gradient(const float* p, const Examples& data, Penalty penalty, float* g) = 0;

    // Writes {mean loss, accuracy} to `score`. Unless `covariances` is null, it is filled as
    // [hidden layer][width][width].
    virtual void evaluate(const float* p, const Examples& data, double* score, double* covariances) = 0;
};

// A tile is COLUMNS vectors of examples. Each example has TOKENS rows in a hidden layer.
template <int COLUMNS, int TOKENS>
class TiledNetwork : public Network {
protected:
    static constexpr int EXAMPLES = COLUMNS * LANES;

    struct Tile {
        int32_t tokens[2 * EXAMPLES] = {};  // [position][example]; padding is token 0
        Ints labels[COLUMNS] = {};
        Vec real[COLUMNS] = {};  // 1, or 0 for padding
        int count;

        Tile(const Examples& data, int64_t index)
            : count(int(std::min<int64_t>(EXAMPLES, data.count - index * EXAMPLES))) {
            for (int i = 0; i < count; i++) {
                const int64_t example = index * EXAMPLES + i;
                tokens[i] = int32_t(data.pairs[2 * example]);
                tokens[EXAMPLES + i] = int32_t(data.pairs[2 * example + 1]);
                labels[i / LANES][i % LANES] = int32_t(data.labels[example]);
                real[i / LANES][i % LANES] = 1;
            }
        }
    };

    const Shape shape;
    Buffer logits;
    Prefetch ahead;

    TiledNetwork(const Shape& s, int hidden_layers)
        : shape(s), logits(s.vocabulary * COLUMNS), deviations(s.width * COLUMNS * TOKENS),
          spare(EXAMPLES * TOKENS * vectors_for(s.width)) {
        for (int i = 0; i < hidden_layers; i++) geometry.emplace_back(s.width);
    }

    // A step calls `load`, then `forward`, `classify`, the loss and `backward` for each tile, and
    // finally `unload`.
    virtual size_t saved_size() const = 0;  // the size of a tile's `memory`, in vectors
    virtual void load(const float* p) = 0;
    // Calls `observe` for the hidden layers whose bit is set.
    virtual void forward(const Tile& tile, Vec* memory, uint32_t observed) = 0;
    virtual void classify(Vec* memory) = 0;  // fills `logits`
    // Starts from the loss's gradient, which has overwritten `logits`. Calls `penalise` for the
    // hidden layers whose bit is set.
    virtual void backward(const Tile& tile, Vec* memory, uint32_t penalised) = 0;
    virtual void unload(const float* p, float* g) = 0;  // `g` starts at zero

    void observe(int layer, const Tile& tile, const Vec* h) {
        geometry[layer].observe(h, tile.real, tile.count, deviations, spare, ahead);
    }

    void penalise(int layer, const Tile& tile, const Vec* h, Vec* dh) {
        geometry[layer].add_gradient(h, tile.real, dh, deviations, spare, ahead);
    }

private:
    std::vector<Geometry<COLUMNS, TOKENS>> geometry;
    // `saved` holds the `memory` of each tile that awaits its backward pass. `deviations` and
    // `spare` are scratch for Geometry's `observe` and `add_gradient`.
    Buffer saved, deviations, spare;

    void begin(const float* p, uint32_t observed, size_t tiles_in_flight) {
        if (saved.size() < tiles_in_flight * saved_size()) saved = Buffer(tiles_in_flight * saved_size());
        ahead.aim(saved, 0);
        load(p);
        for (size_t i = 0; i < geometry.size(); i++)
            if (observed >> i & 1) geometry[i].reset();
    }

    void loss(const Tile& tile, int c, float weight, double* losses) {
        Vec *z = logits + c, w = tile.real[c] * weight;
        const int classes = shape.vocabulary;
        const Ints label = tile.labels[c];
        if (shape.float64_loss)
            shape.stablemax ? precise_stablemax_loss<COLUMNS>(z, classes, label, w, losses)
                            : precise_softmax_loss<COLUMNS>(z, classes, label, w, losses);
        else
            shape.stablemax ? rounded_loss<COLUMNS, true>(z, classes, label, w, losses)
                            : rounded_loss<COLUMNS, false>(z, classes, label, w, losses);
    }

    void from_the_loss(const Tile& tile, Vec* memory, float weight, uint32_t penalised) {
        classify(memory);
        for (int c = 0; c < COLUMNS; c++) loss(tile, c, weight, nullptr);
        backward(tile, memory, penalised);
    }

public:
    void gradient(const float* p, const Examples& data, Penalty penalty, float* g) override {
        const uint32_t penalised = penalty.strength == 0 || penalty.sample == 0 ? 0 : penalty.layers;
        const Examples sample = {data.pairs, data.labels, penalised ? penalty.sample : 0};
        const Examples rest = {data.pairs + 2 * sample.count, data.labels + sample.count, data.count - sample.count};
        const int64_t tiles = (sample.count + EXAMPLES - 1) / EXAMPLES;
        const float weight = 1.0f / data.count;
        const size_t size = saved_size();
        begin(p, penalised, std::max<int64_t>(tiles, 1));
        // Examples outside the sample need no covariance, so each tile's backward pass follows its
        // forward pass at once, while the tile is still in cache.
        for (int64_t t = 0; t * EXAMPLES < rest.count; t++) {
            const Tile tile(rest, t);
            forward(tile, saved, 0);
            from_the_loss(tile, saved, weight, 0);
        }
        for (int64_t t = 0; t < tiles; t++) {
            ahead.aim(saved + std::min(t + 1, tiles - 1) * size, size * sizeof(Vec));
            forward(Tile(sample, t), saved + t * size, penalised);
        }
        for (size_t i = 0; i < geometry.size(); i++)
            if (penalised >> i & 1) geometry[i].find_leading(penalty);
        for (int64_t t = tiles - 1; t >= 0; t--) {  // backwards, as the last tiles are still cached
            ahead.aim(saved + std::max<int64_t>(t - 1, 0) * size, size * sizeof(Vec));
            from_the_loss(Tile(sample, t), saved + t * size, weight, penalised);
        }
        std::fill_n(g, parameters(), 0.0f);
        unload(p, g);
    }

    void evaluate(const float* p, const Examples& data, double* score, double* covariances) override {
        const uint32_t observed = covariances ? ~0u : 0;
        begin(p, observed, 1);
        double sum = 0, correct = 0, losses[LANES];
        for (int64_t t = 0; t * EXAMPLES < data.count; t++) {
            const Tile tile(data, t);
            forward(tile, saved, observed);
            classify(saved);
            for (int c = 0; c < COLUMNS; c++) {
                const Ints right = predict<COLUMNS>(logits + c, shape.vocabulary) == tile.labels[c];
                loss(tile, c, 0, losses);
                for (int lane = 0; lane < LANES && c * LANES + lane < tile.count; lane++)
                    sum += losses[lane], correct += right[lane] != 0;
            }
        }
        score[0] = sum / data.count, score[1] = correct / data.count;
        const int entries = shape.width * shape.width;
        for (size_t i = 0; covariances && i < geometry.size(); i++)
            std::copy_n(geometry[i].finish(), entries, covariances + i * entries);
    }
};
