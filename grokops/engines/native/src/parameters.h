// Where tensors lie in the flat parameter vector.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

struct Affine { size_t weight, bias; };
constexpr size_t ABSENT = SIZE_MAX;

// Hands out consecutive offsets, in the order of torch's `named_parameters`.
struct Cursor {
    size_t next = 0;
    size_t take(size_t count) { return std::exchange(next, next + count); }
    Affine norm(int width) { return {take(width), take(width)}; }
    Affine linear(int in, int out) { return {take(in * out), take(out)}; }
};
