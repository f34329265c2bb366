#include <ATen/ATen.h>

#include "ctc_search.hpp"
#include "speech_task.hpp"
#include "tasks/built_in.hpp"

namespace dtrain::tasks {
namespace {

/// CTC needs an output frame for each token, and one more for a blank between two equal tokens.
bool target_fits_frames(std::span<const int64_t> target, int64_t frames) {
  int64_t needed = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) needed += target[i] == target[i - 1] ? 1 : 0;
  return needed <= models::Conformer::output_frames(std::max<int64_t>(frames, 1));
}

class Ctc final : public SpeechTask {
 public:
  explicit Ctc(const TaskSetup& setup) : SpeechTask(setup, /*gives_logits=*/true) {}

  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return "LibTorch's CTC loss reads the lengths on the host";
  }

 protected:
  at::Tensor losses(const Frames& frames, const Targets& targets, Dropout& /*dropout*/,
                    bool training) override {
    const at::Tensor& logits = frames.values;
    // The backward pass of CUDA's CTC loss is not deterministic, so a reproducible run uses the CPU's.
    const c10::Device where = at::globalContext().deterministicAlgorithms() ? at::kCPU : logits.device();
    return at::ctc_loss(logits.log_softmax(2).transpose(0, 1).to(where), targets.labels.to(where),
                        frames.lengths, targets.counts, classes().blank, at::Reduction::None,
                        /*zero_infinity=*/training)
        .to(logits.device());
  }

  std::vector<std::vector<Transcript>> search(const Frames& frames, int64_t beam) override {
    const at::Tensor log_probs = frames.values.log_softmax(2).cpu().contiguous();
    const int64_t width = log_probs.size(2);
    std::vector<std::vector<Transcript>> found;
    for (int64_t i = 0; i < log_probs.size(0); ++i) {
      const std::span<const float> own(log_probs[i].const_data_ptr<float>(), frames.lengths[i] * width);
      found.push_back(search_ctc(own, width, classes().blank, beam));
    }
    return found;
  }
};

bool ctc_target_fits(const Sample& sample, int64_t frames) {
  // Most samples have enough frames for any target of that length, so their tokens need not be read.
  return 2 * sample.shard->length(kTarget, sample.index) <= models::Conformer::output_frames(frames) ||
         target_fits_frames(read_ids(sample, kTarget, Role::tokens, kMaxIds), frames);
}

/// Only the Conformer's number of frames is known before it runs.
void adapt_ctc(TaskKind& kind, const TaskSetup& setup, bool /*training*/) {
  if (!setup.model.file.empty()) kind.target_fits = nullptr;
}

}  // namespace

TaskKind ctc_task() {
  TaskKind kind = speech_task_kind("ctc", make_task<Ctc>);
  kind.target_fits = ctc_target_fits;
  kind.adapt = adapt_ctc;
  return kind;
}

}  // namespace dtrain::tasks
