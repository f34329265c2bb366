#pragma once

#include "dtrain/models/user_model.hpp"
#include "dtrain/models/yolo.hpp"

namespace dtrain::models {

/// Whether the bytes of a model.file are a graph from `dtrain.export`, and not TorchScript.
bool is_exported(const std::string& bytes);

/// A user's exported YOLO. From [batch, 3, height, width], it gives a list of maps [batch, 4 × 16 + classes,
/// h, w], one for each stride. With an auxiliary head it gives two such lists, of which the last is the main.
class UserYolo {
 public:
  /// Throws InputError, with a remedy, if the model's arguments or outputs are not those.
  UserYolo(std::shared_ptr<UserModel> model, int64_t classes);

  [[nodiscard]] UserModel& model() const { return *model_; }
  /// The height and width of the input must be multiples of this.
  [[nodiscard]] int64_t size_multiple() const { return size_multiple_; }
  /// The only height and the only width that the graph takes, each of which is 0 if it takes any.
  [[nodiscard]] std::array<int64_t, 2> fixed_size() const { return fixed_size_; }
  [[nodiscard]] bool has_auxiliary_head() const { return head_sizes_.size() > 1; }

  /// Returns each head's output, with the main one last. In evaluation, only that one is computed.
  /// `images` is [batch, height, width, 3], with values from 0 to 1.
  [[nodiscard]] std::vector<Yolo::Output> forward(const at::Tensor& images, Dropout& dropout) const;

 private:
  std::shared_ptr<UserModel> model_;
  int64_t size_multiple_ = Yolo::kSizeMultiple;
  std::array<int64_t, 2> fixed_size_{};
  /// The number of maps of each head in training.
  std::vector<size_t> head_sizes_;
};

}  // namespace dtrain::models
