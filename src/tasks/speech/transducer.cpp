#include "dtrain/models/transducer.hpp"

#include <ATen/ATen.h>

#include "speech_task.hpp"
#include "tasks/built_in.hpp"
#include "transducer_search.hpp"

namespace dtrain::tasks {
namespace {

struct TransducerConfig {
  std::optional<int64_t> joiner;
  int64_t context = 2;
  int64_t max_symbols = 10;

  void declare(config::Keys& keys) {
    keys.add("model.joiner", joiner, "auto",
             "the width of a transducer's predictor and joiner; auto is that of the encoder's frames")
        .between(1, 1 << 14)
        .resume(config::OnResume::fixed)
        .exclusive();
    keys.add("model.context", context, "the number of earlier tokens that a transducer's predictor sees")
        .between(1, 16)
        .resume(config::OnResume::fixed)
        .exclusive();
    keys.add("decode.max_symbols", max_symbols,
             "the most tokens that a transducer's search emits in one frame")
        .between(1, 100)
        .resume(config::OnResume::free);
  }
};

class Transducer final : public SpeechTask {
 public:
  explicit Transducer(const TaskSetup& setup)
      : SpeechTask(setup, /*gives_logits=*/false),
        config_(setup.own.get<TransducerConfig>()),
        encoder_width_(width_of_frames(setup)) {
    if (model().named_children().contains(models::TransducerHead::kName)) {
      throw InputError(
          "{} has a module named {}, under which dtrain keeps the predictor and the joiner. Rename it.",
          user_model()->file(), models::TransducerHead::kName);
    }
    at::Generator random =
        weight_generator(static_cast<int64_t>(RandomKey(setup.seed).with("transducer").bits()));
    head_ = layers::add<models::TransducerHead>(
        model(), models::TransducerHead::kName,
        models::TransducerHead::Sizes{.encoder_width = encoder_width_,
                                      .width = config_.joiner.value_or(encoder_width_),
                                      .context = config_.context,
                                      .classes = setup.data.target().ids + 1},
        random);
  }

  [[nodiscard]] std::optional<std::string> capture_obstacle() const override {
    return "the transducer's loss skips padding, by lengths on the host";
  }

 protected:
  at::Tensor losses(const Frames& frames, const Targets& targets, Dropout& dropout, bool training) override {
    const at::Tensor each = head_->losses(
        checked(frames), {.labels = targets.labels, .frames = frames.lengths, .counts = targets.counts},
        dropout);
    const bool has_empty = std::ranges::count(frames.lengths, 0) > 0;
    return training && has_empty ? each.masked_fill(each.isinf(), 0) : each;
  }

  std::vector<std::vector<Transcript>> search(const Frames& frames, int64_t beam) override {
    const at::Tensor projected = head_->project(checked(frames));
    const auto join = [&](const JoinerQueries& queries) {
      // One tensor goes to the device: the index of each hypothesis's frame, and then the contexts.
      const int64_t count = std::ssize(queries.frames);
      Ids asked = queries.frames;
      for (int64_t i = 0; i < count; ++i) asked[i] += queries.utterances[i] * projected.size(1);
      asked.insert(asked.end(), queries.contexts.begin(), queries.contexts.end());
      const at::Tensor sent = at::tensor(asked).to(projected.device());
      const at::Tensor all =
          head_->log_probs(projected.flatten(0, 1).index_select(0, sent.slice(0, 0, count)),
                           sent.slice(0, count).view({count, -1}));
      const auto [scores, tokens] = all.slice(1, 1).topk(std::min(beam, all.size(1) - 1));
      return JoinerScores{.blanks = to_vector<float>(all.select(1, 0)),
                          .tokens = to_vector(tokens + 1),
                          .scores = to_vector<float>(scores)};
    };
    return search_transducer(
        frames.lengths, {.beam = beam, .max_symbols = config_.max_symbols, .context = config_.context}, join);
  }

 private:
  [[nodiscard]] int64_t width_of_frames(const TaskSetup& setup) const {
    const models::UserModel* user = user_model();
    if (user == nullptr) return setup.model.sizes().width;
    if (const std::optional<int64_t> width = user->output_width()) return *width;
    if (config_.joiner) return *config_.joiner;
    throw InputError("{} does not say how wide its frames are. Give their width in model.joiner.",
                     user->file());
  }

  [[nodiscard]] const at::Tensor& checked(const Frames& frames) const {
    const int64_t width = frames.values.size(2);
    if (width == encoder_width_) return frames.values;
    throw InputError("{} returned frames of {} values, and not {}. Give --model.joiner {}.",
                     user_model()->file(), width, encoder_width_, width);
  }

  TransducerConfig config_;
  int64_t encoder_width_;
  std::shared_ptr<models::TransducerHead> head_;
};

void check_transducer(const TaskSetup& setup, std::string_view /*metric*/) {
  if (!setup.model.pad_id) return;
  throw InputError("model.pad_id is CTC's blank, but a transducer has a blank of its own. Leave it out.");
}

}  // namespace

TaskKind transducer_task() {
  TaskKind kind = speech_task_kind("transducer", make_task<Transducer>);
  kind.keys.push_back(config::keys_of<TransducerConfig>);
  kind.check = check_transducer;
  return kind;
}

}  // namespace dtrain::tasks
