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

[[gnu::flatten]] static void activate(Activation activation, int64_t size, const float* x, float* y) {
  for_vectors(size, [&](auto i) { store(y, i, activated(activation, load(x, i))); });
}

[[gnu::flatten]] static void activate_backward(Activation activation, int64_t size, const float* x,
                                               const float* grad, float* dx) {
  for_vectors(size,
              [&](auto i) { store(dx, i, activation_input_grad(activation, load(x, i), load(grad, i))); });
}

/// GELU is x times a share that rises from 0 to 1. `slope` is the derivative of that share.
struct GeluShare {
  Vector share, slope;
};

static inline GeluShare gelu_share(bool approximate, Vector x) {
  if (approximate) {
    // (1 + tanh u) / 2 is the sigmoid of 2u, where u is √(2/π) × (x + 0.044715 x³).
    constexpr float kLinear = 1.5957691216F;
    constexpr float kCubic = kLinear * 0.044715F;
    const Vector share = sigmoid(x * (kLinear + (kCubic * x * x)));
    return {.share = share, .slope = share * (1.0F - share) * (kLinear + (3 * kCubic * x * x))};
  }
  // The normal distribution's tail, to within 7.5e-8 (Abramowitz and Stegun, 26.2.17).
  const Vector density = 0.39894228F * exp_of_negative(-0.5F * x * x);
  const Vector t = 1.0F / (1.0F + (0.2316419F * (x < 0 ? -x : x)));
  Vector series = splat(1.330274429F);
  constexpr float kCoefficients[] = {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F};
  for (const float coefficient : kCoefficients) series = (series * t) + coefficient;
  const Vector tail = density * series * t;
  return {.share = x < 0 ? tail : 1.0F - tail, .slope = density};
}

[[gnu::flatten]] static void gelu(bool approximate, int64_t size, const float* x, float* y) {
  for_vectors(size, [&](auto i) { store(y, i, load(x, i) * gelu_share(approximate, load(x, i)).share); });
}

[[gnu::flatten]] static void gelu_backward(bool approximate, int64_t size, const float* x, const float* grad,
                                           float* dx) {
  for_vectors(size, [&](auto i) {
    const GeluShare at = gelu_share(approximate, load(x, i));
    store(dx, i, load(grad, i) * (at.share + (load(x, i) * at.slope)));
  });
}

[[gnu::flatten]] static void swiglu(int64_t size, const float* gate, const float* values, float* y) {
  for_vectors(size,
              [&](auto i) { store(y, i, activated(Activation::silu, load(gate, i)) * load(values, i)); });
}

[[gnu::flatten]] static void swiglu_backward(int64_t size, const float* gate, const float* values,
                                             const float* grad, float* dgate, float* dvalues) {
  for_vectors(size, [&](auto i) {
    const Vector x = load(gate, i);
    const Vector open = sigmoid(x);
    const Vector passed = load(grad, i) * open;
    store(dvalues, i, passed * x);
    store(dgate, i, passed * load(values, i) * (1.0F + (x * (1.0F - open))));
  });
}

[[gnu::flatten]] static void gate(Rows rows, const float* x, const float* factors, float* y) {
  for (int64_t i = 0; i < rows.count; ++i, x += 2 * rows.width, y += rows.width) {
    for_vectors(rows.width,
                [&](auto j) { store(y, j, load(x, j) * sigmoid(load(x + rows.width, j)) * factors[i]); });
  }
}

[[gnu::flatten]] static void gate_backward(Rows rows, const float* x, const float* factors, const float* grad,
                                           float* dx) {
  for (int64_t i = 0; i < rows.count; ++i, x += 2 * rows.width, grad += rows.width, dx += 2 * rows.width) {
    for_vectors(rows.width, [&](auto j) {
      const Vector open = sigmoid(load(x + rows.width, j));
      const Vector passed = load(grad, j) * factors[i] * open;
      store(dx, j, passed);
      store(dx + rows.width, j, passed * load(x, j) * (1.0F - open));
    });
  }
}

}  // namespace dtrain::ops::cpu::kernels
