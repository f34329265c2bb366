#include "predict.hpp"

#include <algorithm>
#include <iostream>

#include "commands.hpp"
#include "drawing.hpp"
#include "dtrain/audio/reader.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/glob.hpp"
#include "dtrain/core/line_reader.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/mpi/launch.hpp"
#include "dtrain/sampling/buckets.hpp"
#include "dtrain/telemetry/console.hpp"
#include "dtrain/train/batch_runner.hpp"
#include "dtrain/train/prediction.hpp"

namespace dtrain::app {
namespace {

constexpr int64_t kMostTokens = 16384;
constexpr int64_t kMostFrames = 600 * kFramesPerSecond;
/// Sequences are sorted by length within about this many batches.
constexpr double kSortedBatches = 32;

bool is_list_of_files(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".txt" || extension == ".lst" || extension == ".list";
}

bool looks_like_a_file(const std::string& operand) {
  const std::string extension = lower_case(fs::path(operand).extension().string());
  const bool known = has_shard_extension(operand) || extension == ".txt" || extension == ".gz" ||
                     extension == ".png" || extension == ".jpg";
  return words(operand).size() == 1 &&
         (known || operand.starts_with('/') || operand.starts_with("./") || operand.starts_with("../"));
}

/// Gathers inputs into batches, and prints the answers in the order of the inputs.
class Predictor {
 public:
  Predictor(const TrainedModel& model, const device::Device& device, fs::path drawings)
      : drawings_(std::move(drawings)),
        model_(model),
        config_(model.saved.config),
        spec_(model.saved.data.input()),
        device_(device),
        runner_(device, config_.batch),
        task_(model.load(device.torch)) {
    if (drawings_.empty() || config_.kind().input == Role::scene) return;
    throw InputError("--draw is for boxes, but this model's task is {}. Leave it out.", config_.task);
  }

  /// An operand is a file or a folder if there is one of that name, and otherwise an input itself.
  void add_operand(const std::string& operand) {
    if (operand == "-") return add_standard_input();
    if (has_shard_extension(operand) && is_glob(operand)) return add_dataset(operand);
    std::error_code error;
    if (!fs::exists(operand, error) && (reads_files() || looks_like_a_file(operand))) {
      throw InputError(
          "there is no file {}. Check the path{}.", excerpt(operand),
          spec_.legend.vocabulary ? ", or if it is meant as text, give it on standard input" : "");
    }
    // A word to pronounce may also be the name of a file nearby.
    const bool may_be_path = !spec_.legend.vocabulary || operand.find_first_of("/.") != std::string::npos;
    if (!may_be_path || !fs::exists(operand, error)) return add_text(operand, "");
    if (fs::is_directory(operand) || has_shard_extension(operand) ||
        (fs::is_regular_file(operand) && h5::is_hdf5(operand))) {
      return add_dataset(operand);
    }
    if (!hears() && !spec_.layout.ragged && config_.kind().input != Role::tokens && images::is_png(operand)) {
      return add_image(operand);
    }
    if (reads_files() && !is_list_of_files(operand)) return add_text(operand, "");
    if (fs::is_regular_file(operand) && is_sound_file(operand)) {
      throw InputError("{} is sound, but this model's task is {}. Give a run of ctc.", operand, config_.task);
    }
    LineReader lines(operand);
    while (const auto line = lines.next()) add_text(*line, lines.place());
  }

  void add_standard_input() {
    std::ios::sync_with_stdio(false);
    int64_t number = 0;
    for (std::string line; std::getline(std::cin, line);) {
      if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
      add_text(line, fmt::format("line {} of the input", ++number));
      // Someone may be waiting for this answer before they write the next line.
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
    for (const std::vector<int64_t>& places : batches_by_length(std::exchange(lengths_, {}), config_.batch)) {
      std::vector<Inputs> samples;
      samples.reserve(places.size());
      for (const int64_t place : places) samples.push_back(inputs[place]);
      const Batch batch = task_->collate_inputs(samples);
      check_finite(batch, config_);
      runner_.run(batch, [&](const Batch& there) {
        auto place = places.begin();
        for (const Answer& answer : Answer::split(task_->predict(there))) answers[*place++] = answer.text();
      });
    }
    for (size_t i = 0; i < answers.size(); ++i) {
      if (!drawings_.empty()) {
        draw_answer(inputs[i].at(kInput).bytes, answers[i], drawings_ / fmt::format("{:06}.jpg", ++drawn_));
      }
      console_.line(answers[i]);
    }
  }

 private:
  [[nodiscard]] bool hears() const { return config_.kind().input == Role::frames; }
  /// Whether a line of text names a file.
  [[nodiscard]] bool reads_files() const { return hears() || spec_.layout.encoded; }

  [[nodiscard]] int64_t length_of(const Value& input) const {
    if (hears()) return input.size() / spec_.layout.shape.back();
    if (config_.kind().input == Role::tokens) return input.size();
    return spec_.has_lengths() ? input.size() / product(spec_.layout.shape) : 0;
  }

  void add(Value input) {
    const int64_t length = length_of(input) + 1;
    add({{kInput, std::move(input)}}, length);
  }

  void add(Inputs inputs, int64_t length) {
    const bool sorts = length > 1 || !config_.batch.size;
    lengths_.push_back(length);
    pending_.push_back(std::move(inputs));
    filled_ += 1 / static_cast<double>(config_.batch.capacity(lengths_.back()));
    if (sorts ? filled_ >= kSortedBatches : std::ssize(pending_) >= config_.batch.budget()) flush();
  }

  void add_text(std::string_view text, const std::string& place) {
    // A blank line gets a blank answer, so that the lines of the two still match.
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
      const int64_t most = hears() ? kMostFrames : kMostTokens;
      if (length_of(input) > most) {
        throw InputError("{} has more than the limit of {}. Split it.", excerpt(text),
                         config_.kind().length_text(most));
      }
      if (spec_.legend.vocabulary &&
          std::ranges::count(input.numbers(), spec_.legend.vocabulary->unknown()) > 0 &&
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
    if (model_.saved.data.inputs().size() > 1) {
      throw InputError("{} is one input, and the model takes several. Give a dataset with --data.",
                       path.string());
    }
    if (spec_.layout.element != Element::uint8) {
      throw InputError(
          "{} is an image, but the model was trained on {}, whose scale an image cannot tell. Give numbers "
          "or HDF5.",
          path.string(), spec_.layout.str());
    }
    add(Value{.element = Element::uint8, .bytes = images::read_png(path, spec_.layout.shape)});
  }

  void add_dataset(const fs::path& path) {
    const InputSet samples(path, model_);
    for (int64_t position = 0; position < samples.size(); ++position) {
      add(samples.at(position), samples.length(position));
    }
  }

  fs::path drawings_;
  int64_t drawn_ = 0;
  const TrainedModel& model_;
  const Config& config_;
  const FieldSpec& spec_;
  device::Device device_;
  BatchRunner runner_;
  std::unique_ptr<Task> task_;
  Console console_{Console::Style::lines};
  std::vector<Inputs> pending_;
  std::vector<int64_t> lengths_;
  /// How many batches they fill.
  double filled_ = 0;
  bool warned_ = false;
};

}  // namespace

int predict_command(Arguments arguments) {
  PredictFlags flags;
  const Keys keys = flags.keys();
  if (asks_for_help(arguments)) {
    return print_once(
        "dtrain predict RUN [INPUT...]\n"
        "dtrain predict RUN --data DIR [--out FILE.h5]\n"
        "One line of output for each input, from a checkpoint or a run folder's best. An INPUT is text, a\n"
        "list of numbers, a file with one of those on each line, a picture, a sound file, a .txt file that\n"
        "lists pictures or sound files, or shards. With none, lines are read from standard input. Keys that\n"
        "are not given are as they were in training.\n\n" +
        keys.help());
  }
  const CommandLine line = parse_command_line(arguments, keys);
  if (line.operands.empty()) {
    throw InputError("predict needs a run folder or a checkpoint: dtrain predict RUN [INPUT...]");
  }
  keys.apply(line.settings);
  if (flags.data.empty() ? !flags.out.empty() : line.operands.size() > 1) {
    throw InputError(
        "--data and --out are for one dataset, with no other INPUT: dtrain predict RUN --data DIR --out "
        "FILE.h5");
  }
  if (!flags.data.empty() && !flags.draw.empty()) {
    throw InputError("--draw is one process's work. Give the dataset as an INPUT, not with --data.");
  }
  if (!flags.data.empty()) {
    return with_mpi(kDefaultTimeout, [&](World& world) { predict_dataset(line, flags, world); });
  }
  // It is one process's work, even under a launcher.
  if (Launch::of_this_process().task() != 0) return 0;
  const TrainedModel model = TrainedModel::read(line.operands.front(), flags.model, line.settings);
  Predictor predictor(model, device::open_device(model.saved.config.run.device), flags.draw);
  model.announce();
  for (const std::string& operand : std::span(line.operands).subspan(1)) predictor.add_operand(operand);
  if (line.operands.size() == 1) predictor.add_standard_input();
  predictor.flush();
  check_output();
  return 0;
}

}  // namespace dtrain::app
