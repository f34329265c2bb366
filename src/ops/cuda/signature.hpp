#pragma once

#include <c10/core/ScalarType.h>

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "dtrain/ops/activation.hpp"
#include "dtrain/ops/update.hpp"

/// A signature describes one use of a CUDA kernel: its widths, dtypes and options, but not its row count.
namespace dtrain::ops::cuda {

constexpr at::ScalarType kAbsent = at::ScalarType::Undefined;

struct LinearSignature {
  int64_t inputs;
  int64_t outputs;
  at::ScalarType x;
  at::ScalarType matmul_dtype;
  bool bias;
  bool relu;

  auto operator<=>(const LinearSignature&) const = default;
};

struct CrossEntropySignature {
  LinearSignature linear;
  double smoothing;

  auto operator<=>(const CrossEntropySignature&) const = default;
};

struct DropoutSignature {
  /// The row width. Without a LayerNorm it is just 8 or 1, for a width that is or is not a multiple of 8.
  int64_t width;
  at::ScalarType x;
  at::ScalarType residual;
  at::ScalarType normalized;
  Activation activation;
  double rate;
  double factor;

  /// Whether residual + dropout(x) differs from x, so that the kernel has to write it.
  [[nodiscard]] bool sums() const {
    return rate > 0 || residual != kAbsent || activation != Activation::none || factor != 1;
  }
  auto operator<=>(const DropoutSignature&) const = default;
};

struct BatchNormSignature {
  int64_t channels;
  at::ScalarType x;
  Activation activation;
  bool residual;

  auto operator<=>(const BatchNormSignature&) const = default;
};

struct UpdateSignature {
  UpdateRule::Kind kind;
  double momentum;
  bool nesterov;
  double beta2;
  double epsilon;
  bool clips;
  bool averages;
  /// Whether the gradient's norm is taken block by block, and the weights may be updated in pieces.
  bool in_blocks;

  auto operator<=>(const UpdateSignature&) const = default;
};

enum class Reduction : uint8_t { squares, fixed_point };

using Signature = std::variant<LinearSignature, CrossEntropySignature, DropoutSignature, BatchNormSignature,
                               UpdateSignature, Reduction>;

/// Tracks which signatures may run on the CUDA kernels. Only the training thread uses it.
struct KernelState {
  enum class Mode : uint8_t { off, trial, checked };

  static KernelState& get();

  /// Whether a differentiable operation runs on its kernel. In a trial it always does, and is recorded.
  bool allows(const Signature& signature, int64_t rows);
  /// Whether a signature has matched ATen. Updates and reductions change state, so even a trial asks this.
  [[nodiscard]] bool has_checked(const Signature& signature) const {
    return mode == Mode::checked && recorded.contains(signature);
  }

  Mode mode = Mode::off;
  /// The recorded signatures, each with the largest number of rows that it was used with.
  std::map<Signature, int64_t> recorded;
  /// The optimizer steps and their sizes. The next check covers them too, since a trial need not run them.
  std::map<Signature, int64_t> updates;
  /// The error message of the first kernel launch that failed in the trial.
  std::optional<std::string> failure;
  std::map<std::string_view, int64_t> launches;
};

}  // namespace dtrain::ops::cuda
