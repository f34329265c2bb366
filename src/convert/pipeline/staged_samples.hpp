#pragma once

#include <functional>
#include <vector>

#include "import_context.hpp"

namespace dtrain {

/// The samples of all pieces, by their number. It holds their index, and reads from any number of threads.
class Stock {
 public:
  /// Gives the pieces' notes and bad samples to the intake. `by_class` is the share of each stratum to hold
  /// out in place of the samples' own choice, or 0.
  Stock(Intake& intake, double by_class);

  [[nodiscard]] int64_t size() const { return std::ssize(ends_); }
  /// The samples for training, or those held out.
  [[nodiscard]] std::vector<int64_t> side(bool held_out) const;
  [[nodiscard]] std::span<const int64_t> strata() const { return strata_; }
  /// The total of each part.
  [[nodiscard]] std::vector<int64_t> bytes(std::span<const int64_t> samples) const;
  /// `samples` must rise.
  void read(std::span<const int64_t> samples, const std::function<void(const SampleParts&)>& take) const;

 private:
  void read_piece(size_t piece, std::span<const int64_t> samples,
                  const std::function<void(const SampleParts&)>& take) const;
  void give(int64_t sample, std::span<const std::byte> stored,
            const std::function<void(const SampleParts&)>& take) const;

  std::vector<fs::path> pieces_;
  size_t parts_;
  size_t input_;
  /// The first sample of each piece, and then the count of all.
  std::vector<int64_t> starts_ = {0};
  std::vector<int64_t> ends_;
  std::vector<uint32_t> sizes_;
  std::vector<int64_t> strata_;
  std::vector<bool> held_out_;
  std::vector<bool> linked_;
};

}  // namespace dtrain
