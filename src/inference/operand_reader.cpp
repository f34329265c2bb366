#include "inference/operand_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <iostream>

#include "dtrain/audio/reader.hpp"
#include "dtrain/convert/folder_listing.hpp"
#include "dtrain/convert/table_inputs.hpp"
#include "dtrain/images/codec.hpp"
#include "dtrain/io/glob.hpp"

namespace dtrain::inference {
namespace {

/// A block of long lines ends early, once it has this many bytes.
constexpr size_t kMostBytesOfLines = size_t{4} << 20;
/// A pipe is often empty for a moment while its writer catches up, which should not cut a block short.
constexpr int kPauseMilliseconds = 20;

bool is_list_of_files(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".txt" || extension == ".lst" || extension == ".list";
}

/// The extension counts too, so that a damaged file gets an error, and is not left out.
bool looks_like_audio(const fs::path& path) {
  return std::ranges::count(convert::kAudioExtensions, lower_case(path.extension().string())) > 0 ||
         (fs::is_regular_file(path) && audio::is_audio_file(path));
}

bool looks_like_a_file(const std::string& operand) {
  const std::string extension = lower_case(fs::path(operand).extension().string());
  const bool known = shards::has_shard_extension(operand) || extension == ".txt" || extension == ".gz" ||
                     extension == ".png" || extension == ".jpg" || extension == ".csv" ||
                     extension == ".tsv" || extension == ".jsonl";
  return split_words(operand).size() == 1 &&
         (known || operand.starts_with('/') || operand.starts_with("./") || operand.starts_with("../"));
}

/// Waits up to so long for standard input to have more bytes, or to end. Returns whether it does.
bool standard_input_is_ready(int milliseconds) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  return std::cin.rdbuf()->in_avail() > 0 || poll(&input, 1, milliseconds) != 0;
}

}  // namespace

OperandReader::OperandReader(const TrainedModel& model, const PredictRequest& request,
                             mpi::RankStatus& status)
    : model_(model),
      status_(status),
      reads_files_(model.task.input_is_a_path(model.data.input())),
      answers_at_pauses_(request.out.empty()),
      data_(request.data),
      operands_(request.operands.begin(), request.operands.end()) {}

std::vector<InputLine> OperandReader::next_lines(int64_t count) {
  std::vector<InputLine> lines;
  is_paused_ = false;
  if (is_stopped()) return lines;
  failure_ = catch_exception([&] {
    for (size_t bytes = 0; has_more_lines() && std::ssize(lines) < count && bytes < kMostBytesOfLines;) {
      std::optional<InputLine> line = advance();
      if (line) bytes += lines.emplace_back(*std::move(line)).text.size();
    }
  });
  return lines;
}

std::optional<fs::path> OperandReader::next_dataset() {
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(dataset_, std::nullopt);
}

std::optional<InputLine> OperandReader::advance() {
  if (reads_standard_input_) return read_standard_input();
  if (!folder_files_.empty()) {
    InputLine line = std::move(folder_files_.front());
    folder_files_.pop_front();
    return line;
  }
  if (file_) {
    if (std::optional<std::string> text = file_->next()) {
      return InputLine{.text = input_of(*text), .name = file_->place(), .place = file_->place()};
    }
    file_.reset();
  }
  if (!data_.empty()) return open_path(std::exchange(data_, {}).string());
  is_finished_ = operands_.empty();
  if (is_finished_) return std::nullopt;
  const std::string operand = operands_.front();
  operands_.pop_front();
  return open_operand(operand);
}

std::optional<InputLine> OperandReader::read_standard_input() {
  // A slow writer is not a hung rank.
  while (!standard_input_is_ready(1000)) status_.report_progress();
  std::string text;
  reads_standard_input_ = static_cast<bool>(std::getline(std::cin, text));
  if (!reads_standard_input_) return std::nullopt;
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  is_paused_ = answers_at_pauses_ && !standard_input_is_ready(kPauseMilliseconds);
  const std::string name = fmt::format("line {}", ++lines_of_standard_input_);
  return InputLine{.text = input_of(text), .name = name, .place = name + " of the input"};
}

/// An operand is a file or a folder if there is one of that name, and otherwise an input itself.
std::optional<InputLine> OperandReader::open_operand(const std::string& operand) {
  if (operand == "-") {
    std::ios::sync_with_stdio(false);
    reads_standard_input_ = true;
    return std::nullopt;
  }
  if (shards::has_shard_extension(operand) && io::is_glob(operand)) return open_path(operand);
  const bool reads_text = model_.data.input().legend.vocabulary.has_value();
  std::error_code error;
  const bool exists = fs::exists(operand, error);
  if (!exists && (reads_files_ || looks_like_a_file(operand))) {
    throw InputError("there is no file {}. Check the path{}.", excerpt(operand),
                     reads_text ? ", or if it is meant as text, give it on standard input" : "");
  }
  // For a text model, a plain word is an input even if a file has that name. A path needs a slash or a dot.
  if (exists && (!reads_text || operand.find_first_of("/.") != std::string::npos)) return open_path(operand);
  return InputLine{.text = operand, .name = operand};
}

bool OperandReader::open_folder(const fs::path& folder) {
  const FieldSpec& spec = model_.data.input();
  if (!reads_files_ && !model_.task.input_may_be_png(spec)) return false;
  if (shards::holds_datasets(folder)) return false;
  const bool takes_audio = reads_files_ && !spec.layout.encoded;
  for (const std::string& name : convert::files_under(folder, "")) {
    const std::string path = folder / name;
    status_.report_progress();
    if (takes_audio ? looks_like_audio(path) : convert::looks_like_image(path)) {
      folder_files_.push_back({.text = path, .name = path, .is_png = !reads_files_});
    }
  }
  if (!folder_files_.empty() || !reads_files_) return !folder_files_.empty();
  throw InputError("{} holds neither shards nor {} files. Check the path.", folder.string(),
                   takes_audio ? "audio" : "image");
}

/// A path that does not exist counts as a dataset, since it may be a glob.
std::optional<InputLine> OperandReader::open_path(const std::string& path) {
  const FieldSpec& spec = model_.data.input();
  std::error_code error;
  if (fs::is_directory(path, error) && open_folder(path)) return std::nullopt;
  if (!fs::exists(path, error) || fs::is_directory(path) || shards::has_shard_extension(path) ||
      (fs::is_regular_file(path) && h5::is_hdf5(path)) || convert::TableInputs::is_table(path, spec.legend)) {
    dataset_ = path;
    return std::nullopt;
  }
  if (model_.task.input_may_be_png(spec) && images::is_png(path)) {
    return InputLine{.text = path, .name = path, .is_png = true};
  }
  if (reads_files_ && !is_list_of_files(path)) return InputLine{.text = path, .name = path};
  if (fs::is_regular_file(path) && audio::is_audio_file(path)) {
    throw InputError("{} is audio, but this model's task is {}. Give a run of ctc or transducer.", path,
                     model_.task.kind().name);
  }
  file_.emplace(path);
  return std::nullopt;
}

}  // namespace dtrain::inference
