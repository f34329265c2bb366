#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "signature.hpp"

namespace dtrain::ops::cuda {

/// Makes random inputs for a kernel and for ATen, and compares their results on the device.
class Comparison {
 public:
  using Tensors = std::vector<at::Tensor>;
  using Implementation = std::function<Tensors(const Tensors&)>;

  struct Input {
    const char* name;
    /// The input's values in fp32, or an undefined tensor if the operation runs without this input.
    at::Tensor values;
    /// The dtype in which the kernel receives the input.
    at::ScalarType type = at::kFloat;
  };

  struct Differentiable {
    std::vector<Input> inputs;
    std::vector<const char*> outputs;
    Implementation kernel;
    Implementation aten;
    /// If defined, this mask multiplies the gradient of each output before backward.
    at::Tensor gradient_mask;
    double tolerance = 0;
  };

  explicit Comparison(c10::Device device);

  /// Returns normal random values that are exact in bf16, fp16 and TF32. Torch's generators are not used.
  at::Tensor normal(at::IntArrayRef shape);
  [[nodiscard]] c10::Device device() const { return pool_.device(); }

  /// Requires max |error| ≤ tolerance × max |wanted|, and norm(error) ≤ tolerance / 2 × norm(wanted).
  void expect_close(const std::string& what, const at::Tensor& got, const at::Tensor& wanted,
                    double tolerance);
  void expect_equal(const std::string& what, const at::Tensor& got, const at::Tensor& wanted);
  /// Compares the kernel's outputs with ATen's, and also what backward adds to each input's gradient.
  void expect_same(const Differentiable& operation);

  /// Waits for the device, and describes the first difference since the last call.
  std::optional<std::string> take_difference();

 private:
  at::Tensor pool_;
  int64_t offset_ = 0;
  std::vector<std::string> names_;
  /// Each comparison's error divided by its tolerance, so that a value above 1 is a failure.
  Tensors errors_;
};

/// Runs a signature on its CUDA kernel and on ATen, with about `rows` rows, and compares their results.
void compare_with_aten(const Signature& signature, int64_t rows, Comparison& comparison);
/// Describes a signature for messages, such as "LayerNorm of width 512 in bf16".
std::string describe(const Signature& signature);

}  // namespace dtrain::ops::cuda
