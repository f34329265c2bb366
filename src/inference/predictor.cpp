#include <iostream>

#include "dtrain/audio/reader.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/io/glob.hpp"
#include "dtrain/io/line_reader.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/telemetry/console.hpp"
#include "inference/prediction.hpp"

namespace dtrain::inference {
namespace {

/// Sequences are collected until they fill about this many batches, and then sorted by length.
constexpr double kSortedBatches = 32;

bool is_list_of_files(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".txt" || extension == ".lst" || extension == ".list";
}

bool looks_like_a_file(const std::string& operand) {
  const std::string extension = lower_case(fs::path(operand).extension().string());
  const bool known = shards::has_shard_extension(operand) || extension == ".txt" || extension == ".gz" ||
                     extension == ".png" || extension == ".jpg" || extension == ".csv" ||
                     extension == ".tsv" || extension == ".jsonl";
  return split_words(operand).size() == 1 &&
         (known || operand.starts_with('/') || operand.starts_with("./") || operand.starts_with("../"));
}

/// Gathers inputs into batches, and prints the predictions in the order of the inputs.
class Predictor {
 public:
  Predictor(const TrainedModel& model, const device::Device& device, fs::path drawings)
      : drawings_(std::move(drawings)),
        model_(model),
        spec_(model.data.input()),
        device_(device),
        runner_(device, model_.batch),
        task_(model.load(device.torch)) {
    if (drawings_.empty() || model.task.detects()) return;
    throw InputError("--draw is for boxes, but this model's task is {}. Leave it out.",
                     model.task.kind().name);
  }

  /// An operand is a file or a folder if there is one of that name, and otherwise an input itself.
  void add_operand(const std::string& operand) {
    if (operand == "-") return add_standard_input();
    if (shards::has_shard_extension(operand) && io::is_glob(operand)) return add_dataset(operand);
    std::error_code error;
    if (!fs::exists(operand, error) && (reads_files() || looks_like_a_file(operand))) {
      throw InputError(
          "there is no file {}. Check the path{}.", excerpt(operand),
          spec_.legend.vocabulary ? ", or if it is meant as text, give it on standard input" : "");
    }
    // For a text model, a plain word is an input even if a file has that name. A path needs a slash or a dot.
    const bool may_be_path = !spec_.legend.vocabulary || operand.find_first_of("/.") != std::string::npos;
    if (!may_be_path || !fs::exists(operand, error)) return add_text(operand, "");
    if (fs::is_directory(operand) || shards::has_shard_extension(operand) ||
        (fs::is_regular_file(operand) && h5::is_hdf5(operand))) {
      return add_dataset(operand);
    }
    if (convert::TableInputs::is_table(operand, spec_.legend)) return add_dataset(operand);
    if (model_.task.input_may_be_png(spec_) && images::is_png(operand)) return add_image(operand);
    if (reads_files() && !is_list_of_files(operand)) return add_text(operand, "");
    if (fs::is_regular_file(operand) && audio::is_audio_file(operand)) {
      throw InputError("{} is audio, but this model's task is {}. Give a run of ctc.", operand,
                       model_.task.kind().name);
    }
    io::LineReader lines(operand);
    while (const auto line = lines.next()) add_text(*line, lines.place());
  }

  void add_standard_input() {
    std::ios::sync_with_stdio(false);
    int64_t number = 0;
    for (std::string line; std::getline(std::cin, line);) {
      if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
      add_text(line, fmt::format("line {} of the input", ++number));
      // Predict now if no more input is ready, since the writer may be waiting for this prediction.
      if (std::cin.rdbuf()->in_avail() <= 0) flush();
    }
  }

  void flush() {
    if (pending_.empty()) return;
    const at::NoGradGuard no_grad;
    const device::Autocast autocast(device_);
    const std::vector<Inputs> inputs = std::exchange(pending_, {});
    std::vector<std::string> answers(inputs.size());
    filled_ = 0;
    for (const std::vector<int64_t>& places :
         sampling::batches_by_length(std::exchange(lengths_, {}), model_.batch)) {
      const auto samples = c10::fmap(places, [&](int64_t place) { return inputs[place]; });
      runner_.run(collate_finite(samples, *task_, model_.data), [&](const Batch& on_device) {
        auto place = places.begin();
        for (const Prediction& answer : Prediction::split(task_->predict(on_device))) {
          answers[*place++] = answer.text();
        }
      });
    }
    for (size_t i = 0; i < answers.size(); ++i) {
      if (!drawings_.empty()) {
        draw_boxes(inputs[i].at(kInput).bytes, model_.data.levels, answers[i],
                   drawings_ / fmt::format("{:06}.jpg", ++drawn_));
      }
      console_.line(answers[i]);
    }
  }

 private:
  /// Whether a line of text names a file.
  [[nodiscard]] bool reads_files() const { return model_.task.input_is_a_path(spec_); }
  [[nodiscard]] int64_t length_of(const Value& input) const { return model_.task.input_length(input, spec_); }

  void add(Value input) {
    const int64_t length = length_of(input) + 1;
    add({{kInput, std::move(input)}}, length);
  }

  void add(Inputs inputs, int64_t length) {
    const bool sorts = length > 1 || !model_.batch.size;
    lengths_.push_back(length);
    pending_.push_back(std::move(inputs));
    filled_ += 1 / static_cast<double>(model_.batch.capacity(lengths_.back()));
    if (sorts ? filled_ >= kSortedBatches : std::ssize(pending_) >= model_.batch.budget()) flush();
  }

  void add_text(std::string_view text, const std::string& place) {
    // A blank input line gives a blank output line, so that input and output lines still match.
    if (trim(text).empty()) {
      flush();
      ++drawn_;
      return console_.line("");
    }
    Value input;
    try {
      if (!reads_files() && !is_utf8(text)) {
        throw InputError("{} is not UTF-8. Convert it with iconv.", excerpt(text));
      }
      input = task_->parse_input(reads_files() ? trim(text) : text);
      const int64_t most = model_.task.longest_input();
      if (length_of(input) > most) {
        throw InputError("{} has more than the limit of {}. Split it.", excerpt(text),
                         model_.task.kind().length_text(most));
      }
      if (spec_.legend.vocabulary &&
          std::ranges::count(input.numbers(), spec_.legend.vocabulary->unknown_id()) > 0 &&
          !std::exchange(warned_, true)) {
        console_.warning(
            fmt::format("{} has tokens that the model has never seen. Later inputs may too.", excerpt(text)));
      }
    } catch (const InputError& error) {
      flush();
      throw InputError("{}{}{}", place, place.empty() ? "" : ": ", error.what());
    }
    add(std::move(input));
  }

  void add_image(const fs::path& path) {
    if (model_.data.inputs().size() > 1) {
      throw InputError("{} is one input, and the model takes several. Give a dataset with --data.",
                       path.string());
    }
    if (spec_.layout.element != ElementType::uint8) {
      throw InputError(
          "{} is an image, but the model was trained on {}, whose scale an image cannot tell. Give numbers "
          "or HDF5.",
          path.string(), spec_.layout.str());
    }
    add(Value{.element = ElementType::uint8, .bytes = images::read_png(path, spec_.layout.shape)});
  }

  void add_dataset(const fs::path& path) {
    mpi::RankStatus status("");
    const InputDataset samples(path, model_, mpi::Group::single_process(status));
    for (const std::string& warning : samples.warnings()) console_.warning(warning);
    for (int64_t position = 0; position < samples.size(); ++position) {
      add(samples.at(position), samples.length(position));
    }
  }

  fs::path drawings_;
  int64_t drawn_ = 0;
  const TrainedModel& model_;
  const FieldSpec& spec_;
  device::Device device_;
  step::BatchRunner runner_;
  std::unique_ptr<Task> task_;
  telemetry::Console console_{telemetry::Console::Style::lines};
  std::vector<Inputs> pending_;
  std::vector<int64_t> lengths_;
  /// How many batches the pending inputs fill.
  double filled_ = 0;
  bool warned_ = false;
};

}  // namespace

void predict_operands(const TrainedModel& model, const device::Device& device,
                      std::span<const std::string> operands, const fs::path& drawings) {
  Predictor predictor(model, device, drawings);
  model.print_source();
  for (const std::string& operand : operands) predictor.add_operand(operand);
  if (operands.empty()) predictor.add_standard_input();
  predictor.flush();
  telemetry::flush_stdout();
}

}  // namespace dtrain::inference
