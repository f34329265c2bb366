#pragma once

#include "vector.hpp"

namespace dtrain::ops::cpu::kernels {

static inline Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(x < 0 ? x : -x);
  return (x < 0 ? small : splat(1)) / (1.0F + small);
}

static inline Vector activated(Activation activation, Vector x) {
  if (activation == Activation::silu) return x * sigmoid(x);
  return activation == Activation::relu ? relu(x) : x;
}

/// Returns the gradient of an activation's input `x`, given `grad`, the gradient of its output.
static inline Vector activation_input_grad(Activation activation, Vector x, Vector grad) {
  if (activation == Activation::none) return grad;
  if (activation == Activation::relu) return x <= 0 ? Vector{} : grad;
  const Vector gate = sigmoid(x);
  return grad * gate * (1.0F + (x * (1.0F - gate)));
}

static void activate(Activation activation, int64_t size, const float* x, float* y) {
  for (int64_t i = 0; i < size; i += kFloats) store(y + i, activated(activation, load(x + i)));
}

static void activate_backward(Activation activation, int64_t size, const float* x, const float* grad,
                              float* dx) {
  for (int64_t i = 0; i < size; i += kFloats) {
    store(dx + i, activation_input_grad(activation, load(x + i), load(grad + i)));
  }
}

static void gate(Rows rows, const float* x, const float* factors, float* y) {
  for (int64_t i = 0; i < rows.count; ++i, x += 2 * rows.width, y += rows.width) {
    for (int64_t j = 0; j < rows.width; j += kFloats) {
      store(y + j, load(x + j) * sigmoid(load(x + rows.width + j)) * factors[i]);
    }
  }
}

static void gate_backward(Rows rows, const float* x, const float* factors, const float* grad, float* dx) {
  for (int64_t i = 0; i < rows.count; ++i, x += 2 * rows.width, grad += rows.width, dx += 2 * rows.width) {
    for (int64_t j = 0; j < rows.width; j += kFloats) {
      const Vector open = sigmoid(load(x + rows.width + j));
      const Vector passed = load(grad + j) * factors[i] * open;
      store(dx + j, passed);
      store(dx + rows.width + j, passed * load(x + j) * (1.0F - open));
    }
  }
}

}  // namespace dtrain::ops::cpu::kernels
