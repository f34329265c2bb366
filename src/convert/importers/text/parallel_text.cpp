// The `text` importer, for parallel text: line N of one file goes with line N of the other. With one
// file, each line is a sample with no target.
#include "convert/formats/segments.hpp"
#include "tokens.hpp"

namespace dtrain::convert {
namespace {

/// Reads the source or the target file, line by line.
class ParallelFile {
 public:
  explicit ParallelFile(const fs::path& path) : lines_(path) {}

  /// Moves to the next line, and returns false at the end of the file.
  bool advance() {
    error_text_.clear();
    try {
      line_ = lines_.next();
    } catch (const io::BadLineError& error) {
      line_ = "?";
      error_text_ = error.what();
    }
    if (!text().empty()) last_with_text_ = lines();
    return line_.has_value();
  }

  [[nodiscard]] std::string_view text() const { return line_ ? trim(*line_) : ""; }
  [[nodiscard]] const std::string& error_text() const { return error_text_; }
  [[nodiscard]] int64_t lines() const { return lines_.count(); }
  [[nodiscard]] const std::string& id() const { return lines_.id(); }
  [[nodiscard]] std::string place() const { return lines_.place(); }
  /// Returns the number of lines, less as many trailing blank lines as bring it closest to `wanted`.
  [[nodiscard]] int64_t lines_beside(int64_t wanted) const {
    return std::clamp(wanted, last_with_text_, lines());
  }

 private:
  SegmentReader lines_;
  std::optional<std::string> line_;
  std::string error_text_;
  int64_t last_with_text_ = 0;
};

void check_lengths(ParallelFile& input, ParallelFile& target, const ImportRequest& request) {
  for (ParallelFile* side : {&input, &target}) {
    while (side->advance()) {
    }
  }
  const int64_t inputs = input.lines_beside(target.lines());
  const int64_t targets = target.lines_beside(inputs);
  if (inputs == targets) return;
  throw InputError("{} has {}, but {} has {}. Line N of one must go with line N of the other.",
                   request.sources[0].string(), pluralize(inputs, "line"), request.sources[1].string(),
                   with_commas(targets));
}

class TextImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    tokens_.declare(keys, "bpe");
    keys.add("target-vocab", target_model_, "a SentencePiece model or Sockeye's .json for the target alone");
    keys.add("joint", joint_, "auto",
             "learn one vocabulary for source and target; auto is true only for bpe");
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    if (request.sources.size() == 1) return read_plain(request, context);
    const TextPairOptions chosen = options();
    ParallelFile input(request.sources.at(0));
    ParallelFile target(request.sources.at(1));
    RowCache pairs(3, context);
    while (input.advance() && target.advance()) {
      const std::string name = fmt::format("line {}", input.lines());
      if (!input.id().empty() && !target.id().empty() && input.id() != target.id()) {
        throw InputError(
            "{} is the segment {}, but {} is {}. Give files with the same documents in the same order.",
            input.place(), excerpt(input.id()), target.place(), excerpt(target.id()));
      }
      if (!input.error_text().empty() || !target.error_text().empty()) {
        context.reject_sample(input.error_text().empty() ? target.error_text() : input.error_text());
      } else if (input.text().empty() && target.text().empty()) {
        context.warnings().add("Left out {} with no text in either file", "line", name);
      } else {
        if (input.text().empty() || target.text().empty()) {
          context.warnings().add("Kept {} with text in only one file; check that the files line up", "line",
                                 name);
        }
        pairs.add({name, input.text(), target.text()});
      }
    }
    check_lengths(input, target, request);
    pairs.flush();
    import_text_pairs(pairs, chosen, request, context);
  }

 private:
  void read_plain(const ImportRequest& request, ImportContext& context) const {
    if (joint_ || !target_model_.empty()) {
      throw InputError(
          "--joint and --target-vocab are for parallel text. Give the target's file too, or leave them out.");
    }
    ParallelFile file(request.sources.at(0));
    RowCache lines(2, context);
    while (file.advance()) {
      if (!file.error_text().empty()) {
        context.reject_sample(file.error_text());
      } else if (!file.text().empty()) {
        lines.add({fmt::format("line {}", file.lines()), file.text()});
      }
    }
    lines.flush();
    import_texts(lines, tokens_, request, context);
    context.note("With one file, the samples have no target, and are for task lm.");
  }

  [[nodiscard]] TextPairOptions options() const {
    TextPairOptions both{.input = tokens_, .target = tokens_, .joint = joint_};
    if (target_model_.empty()) return both;
    if (joint_.value_or(false)) {
      throw InputError("--target-vocab gives the target a vocabulary of its own, so leave out --joint.");
    }
    both.target = {.model = target_model_};
    return both;
  }

  TokenOptions tokens_;
  fs::path target_model_;
  std::optional<bool> joint_;
};

}  // namespace

std::unique_ptr<Importer> make_text_importer() { return std::make_unique<TextImporter>(); }

}  // namespace dtrain::convert
