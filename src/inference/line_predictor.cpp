#include "inference/line_predictor.hpp"

#include <ATen/ATen.h>

#include "dtrain/device/autocast.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/sampling/buckets.hpp"

namespace dtrain::inference {

LinePredictor::LinePredictor(const TrainedModel& model, Task& task, const device::Device& device,
                             mpi::RankStatus& status, Observer observer)
    : model_(model),
      task_(task),
      spec_(model.data.input()),
      reads_files_(model.task.input_is_a_path(spec_)),
      device_(device),
      runner_(device, model.batch),
      status_(status),
      observer_(std::move(observer)) {}

void LinePredictor::predict(std::span<const InputLine> lines, int64_t first,
                            std::vector<Prediction>& answers) {
  // A block of long recordings might not fit in memory, so no more than so many batches of it are parsed.
  constexpr double kMostBatches = 32;
  Pending pending;
  const auto flush = [&] { run(std::exchange(pending, {}), first + std::ssize(answers), answers); };
  for (const InputLine& line : lines) {
    try {
      add(line, pending);
    } catch (const InputError& error) {
      flush();
      throw InputError("{}{}{}", line.place, line.place.empty() ? "" : ": ", error.what());
    }
    status_.report_progress();
    if (pending.batches >= kMostBatches) flush();
  }
  flush();
}

void LinePredictor::add(const InputLine& line, Pending& pending) const {
  // A blank input line gives a blank output line, so that input and output lines still match.
  Prediction answer{.name = line.name, .is_blank = trim(line.text).empty()};
  if (!answer.is_blank) {
    Value input = line.is_png ? read_png(line.text) : parse(line.text);
    if (reads_files_) answer.name = line.text;
    const std::optional<shards::Vocabulary>& vocabulary = spec_.legend.vocabulary;
    if (vocabulary && std::ranges::count(input.numbers(), vocabulary->unknown_id()) > 0) {
      answer.warning = fmt::format("{} has tokens that the model has never seen. Later inputs may too.",
                                   excerpt(line.text));
    }
    pending.indices.push_back(std::ssize(pending.answers));
    pending.lengths.push_back(model_.task.input_length(input, spec_) + 1);
    pending.inputs.push_back({{kInput, std::move(input)}});
    pending.batches += 1 / static_cast<double>(model_.batch.capacity(pending.lengths.back()));
  }
  pending.answers.push_back(std::move(answer));
}

Value LinePredictor::parse(const std::string& text) const {
  if (!reads_files_ && !is_utf8(text)) {
    throw InputError("{} is not UTF-8. Convert it with iconv.", excerpt(text));
  }
  Value input = task_.parse_input(text);
  // Typed numbers may overflow on their way to float32. Trying them alone lets the error name their line.
  if (input.element == ElementType::float64) {
    collate_finite(std::array{Inputs{{kInput, input}}}, task_, model_.data);
  }
  const int64_t most = model_.task.longest_input();
  if (model_.task.input_length(input, spec_) <= most) return input;
  throw InputError("{} has more than the limit of {}. Split it.", excerpt(text),
                   model_.task.kind().length_text(most));
}

Value LinePredictor::read_png(const fs::path& path) const {
  if (model_.data.inputs().size() > 1) {
    throw InputError("{} is one input, and the model takes several. Give a dataset with --data.",
                     path.string());
  }
  if (spec_.layout.element != ElementType::uint8) {
    throw InputError(
        "{} is an image, but the model was trained on {}, whose scale an image cannot tell. Give numbers or "
        "HDF5.",
        path.string(), spec_.layout.str());
  }
  if (!images::is_png(path)) {
    throw InputError("{} is no PNG, the only format that a model trained on arrays takes. Convert it.",
                     path.string());
  }
  return {.element = ElementType::uint8, .bytes = images::read_png(path, spec_.layout.shape)};
}

void LinePredictor::run(Pending pending, int64_t first, std::vector<Prediction>& answers) {
  const at::NoGradGuard no_grad;
  const device::Autocast autocast(device_);
  for (const std::vector<int64_t>& places : sampling::batches_by_length(pending.lengths, model_.batch)) {
    const auto samples = c10::fmap(places, [&](int64_t place) { return pending.inputs[place]; });
    device::seed_torch(device_.torch,
                       RandomKey(model_.task.setup().seed).with(first + pending.indices[places.front()]));
    runner_.run(collate_finite(samples, task_, model_.data), [&](const Batch& batch) {
      auto place = places.begin();
      for (Prediction& given : Prediction::split(task_.predict(batch))) {
        Prediction& answer = pending.answers[pending.indices[*place++]];
        given.name = answer.name;
        given.warning = answer.warning;
        answer = std::move(given);
      }
    });
    status_.report_progress();
  }
  for (size_t i = 0; i < pending.inputs.size(); ++i) {
    observer_(first + pending.indices[i], pending.inputs[i], pending.answers[pending.indices[i]]);
  }
  std::ranges::move(pending.answers, std::back_inserter(answers));
}

}  // namespace dtrain::inference
