// Whole passes over the examples, shared out among threads.
//
// The examples are cut into parts whose number depends only on the problem. One thread takes a part
// through its own copy of the network, and the parts' sums are then added in a fixed order. So the
// results are the same to the bit for any number of threads.
#pragma once

#include <deque>

#include "network.h"
#include "team.h"

class Passes {
public:
    virtual ~Passes() = default;
    virtual size_t parameters() const = 0;

    // A step is `forward` and then `backward`, and the buffers must outlive both. If `activations`
    // is not null, `forward` fills it, and `backward` may be given `gradients` to add.
    virtual void forward(const float* p, const Examples& data, Penalty penalty, Handed activations) = 0;

    // Writes the gradient of the penalty, and of the mean loss unless the caller has its own, to g.
    // Unless `loss` is null, it receives their value.
    virtual void backward(Handed gradients, bool has_loss, float* g, double* loss) = 0;

    // Writes {mean loss, accuracy} to `score`. Unless `covariances` is null, it is filled as
    // [hidden layer][width][width].
    virtual void evaluate(const float* p, const Examples& data, double* score, double* covariances) = 0;
};

template <class Model>
class PassesOf final : public Passes {
    typedef typename Model::Network Net;
    typedef typename Net::Pass Pass;
    typedef typename Net::Tile Tile;
    typedef typename Net::Score Score;

    struct Member {
        Model model;
        Net& net = model;
        Buffer memory;  // for a tile whose backward pass follows at once
        bool loaded = false;
        explicit Member(const Shape& shape) : model(shape), memory(net.saved_size()) {}
    };

    // The places [first, end) in the examples' order. A part `waits` if its backward pass needs
    // something from all forward passes. Its tiles are then saved, from tile number `saved_at` on.
    struct Part {
        int64_t first, end, saved_at;
        bool sampled, waits;
        int64_t tiles() const { return (end - first + Net::EXAMPLES - 1) / Net::EXAMPLES; }
    };

    const Shape shape;
    const size_t threads;
    std::deque<Member> members;
    std::vector<typename Net::LayerGeometry> geometry;
    std::vector<Buffer> totals;  // the sums of the accumulators of the parts that have ended
    Buffer saved;
    // These describe the pass under way.
    std::vector<Part> parts;
    const float* weights = nullptr;
    Examples data = {};
    uint32_t layers = 0;
    Team team;  // the last to be made, so that its threads are the first to go

    // Adds parts for the places [first, end). Adding a part's sums to the total takes time, more so
    // with a large vocabulary, so a part has a least size. The counts divide well among threads.
    void divide(int64_t first, int64_t end, bool sampled, bool waits) {
        const int64_t tiles = Part{first, end}.tiles(), least = std::max(200, 2 * shape.vocabulary);
        int count = tiles > 0;
        for (int more : {2, 4, 6, 12, 24, 48})
            if (more * least <= end - first) count = more;
        for (int i = 0; i < count; i++) {
            const int64_t from = tiles * i / count * Net::EXAMPLES, to = tiles * (i + 1) / count * Net::EXAMPLES;
            parts.push_back({first + from, std::min(end, first + to), saved_tiles(), sampled, waits});
        }
    }

    int64_t saved_tiles() const {
        return parts.empty() ? 0 : parts.back().saved_at + (parts.back().waits ? parts.back().tiles() : 0);
    }

    // Readies the threads and the memory for a pass over `parts`.
    void begin(const float* p, const Examples& examples, uint32_t observed) {
        weights = p, data = examples, layers = observed;
        while (members.size() < std::min(threads, parts.size())) members.emplace_back(shape);
        while (size_t(team.size()) < members.size()) team.add_member();
        for (Member& member : members) member.loaded = false;
        const size_t size = saved_tiles() * members[0].net.saved_size();
        if (saved.size() < size) saved = Buffer(size);
        for (int i : chosen_layers()) geometry[i].covariance.reset();
    }

    std::vector<int> chosen_layers() const {
        std::vector<int> chosen;
        for (size_t i = 0; i < geometry.size(); i++)
            if (layers >> i & 1) chosen.push_back(int(i));
        return chosen;
    }

    Net& network_of(int member) {
        Net& net = members[member].net;
        net.ahead.aim(saved, 0);
        if (!std::exchange(members[member].loaded, true)) net.load(weights);
        return net;
    }

    // Returns the memory of a part's tile t, and starts to prefetch that of tile `next`.
    Vec* saved_tile(Net& net, const Part& part, int64_t t, int64_t next) {
        const size_t size = net.saved_size();
        next = std::clamp<int64_t>(part.saved_at + next, 0, saved_tiles() - 1);
        net.ahead.aim(saved + next * size, size * sizeof(Vec));
        return saved + (part.saved_at + t) * size;
    }

    void add_moments(Net& net) {
        for (size_t i = 0; i < geometry.size(); i++)
            if (net.moments[i].rows) geometry[i].covariance.take(net.moments[i]);
    }

    void add_gradients(Net& net) {
        for (size_t i = 0; i < totals.size(); i++) {
            Vec *__restrict sum = totals[i], *__restrict own = *net.accumulators[i];
            for (size_t j = 0, end = totals[i].size(); j < end; j++) sum[j] += own[j], own[j] = Vec{};
        }
    }

    void write_gradient(float* g) {
        [[maybe_unused]] FlushDenormals flush;
        Net& net = network_of(0);
        for (size_t i = 0; i < totals.size(); i++) std::swap(totals[i], *net.accumulators[i]);
        std::fill_n(g, parameters(), 0.0f);
        net.unload(weights, g);
        for (Buffer* accumulator : net.accumulators) accumulator->clear();
    }

public:
    PassesOf(const Shape& shape, int threads) : shape(shape), threads(threads) {
        const Net& net = members.emplace_back(shape).net;
        for (size_t i = 0; i < net.moments.size(); i++) geometry.emplace_back(shape.width);
        for (const Buffer* accumulator : net.accumulators) totals.emplace_back(accumulator->size());
    }

    size_t parameters() const override { return members[0].net.cursor.next; }

    // Takes only the parts that wait. For the others, each tile's backward pass follows its forward
    // pass at once, while the tile is still in cache.
    void forward(const float* p, const Examples& examples, Penalty penalty, Handed activations) override {
        const uint32_t penalised = penalty.strength == 0 || penalty.sample == 0 ? 0 : penalty.layers;
        const int64_t sample = penalised ? penalty.sample : 0;
        parts.clear();
        divide(0, sample, true, true);
        divide(sample, examples.count, false, activations != nullptr);
        begin(p, examples, penalised);
        const auto waiting = std::count_if(parts.begin(), parts.end(), [](const Part& part) { return part.waits; });
        team.run(int(waiting), [&](int member, int index) {
            Net& net = network_of(member);
            const Part& part = parts[index];
            const Pass pass = {data, part.sampled ? layers : 0, nullptr, activations};
            for (int64_t t = 0; t < part.tiles(); t++)
                net.to_hidden(Tile(pass, part.first + t * Net::EXAMPLES, part.end), saved_tile(net, part, t, t + 1));
            team.in_turn(index, [&] { add_moments(net); });
        });
        const std::vector<int> chosen = chosen_layers();
        team.run(int(chosen.size()), [&](int, int index) { geometry[chosen[index]].find_leading(penalty); });
    }

    // Goes from the last tile to the first, as the last are still cached.
    void backward(Handed gradients, bool has_loss, float* g, double* loss) override {
        const float weight = has_loss ? 1.0f / data.count : 0;
        double sum = 0;
        team.run(int(parts.size()), [&](int member, int index) {
            Net& net = network_of(member);
            const Part& part = parts[parts.size() - 1 - index];
            const Pass pass = {data, part.sampled ? layers : 0, geometry.data(), gradients, part.waits};
            Score score;
            for (int64_t t = part.tiles() - 1; t >= 0; t--) {
                const Tile tile(pass, part.first + t * Net::EXAMPLES, part.end);
                Vec* memory = part.waits ? saved_tile(net, part, t, t - 1) : members[member].memory;
                if (!part.waits) net.to_hidden(tile, memory);
                net.from_the_loss(tile, memory, weight, loss ? &score : nullptr);
            }
            team.in_turn(index, [&] { add_gradients(net), sum += score.loss; });
        });
        write_gradient(g);
        if (!loss) return;
        *loss = sum / data.count;
        for (int i : chosen_layers()) *loss += geometry[i].value;
    }

    void evaluate(const float* p, const Examples& examples, double* score, double* covariances) override {
        parts.clear();
        divide(0, examples.count, true, false);
        begin(p, examples, covariances ? ~0u : 0);
        const Pass pass = {data, layers};
        Score all;
        team.run(int(parts.size()), [&](int member, int index) {
            Net& net = network_of(member);
            Score own;
            for (int64_t first = parts[index].first, end = parts[index].end; first < end; first += Net::EXAMPLES)
                net.evaluate(Tile(pass, first, end), members[member].memory, own);
            team.in_turn(index, [&] { add_moments(net), all.loss += own.loss, all.right += own.right; });
        });
        score[0] = all.loss / data.count, score[1] = all.right / data.count;
        const int entries = shape.width * shape.width;
        for (int i : chosen_layers()) std::copy_n(geometry[i].covariance.finish(), entries, covariances + i * entries);
    }
};
