// The `text` importer, for parallel text: line N of one file goes with line N of the other.
#include "dtrain/core/error.hpp"
#include "dtrain/core/line_reader.hpp"
#include "tokens.hpp"

namespace dtrain {
namespace {

/// Reads the source or the target file, line by line.
class Side {
 public:
  explicit Side(const fs::path& path) : lines_(path) {}

  /// Moves to the next line, and returns false at the end of the file.
  bool advance() {
    fault_.clear();
    try {
      line_ = lines_.next();
    } catch (const BadLine& error) {
      line_ = "?";
      fault_ = error.what();
    }
    if (!text().empty()) last_with_text_ = lines();
    return line_.has_value();
  }

  [[nodiscard]] std::string_view text() const { return line_ ? trim(*line_) : ""; }
  [[nodiscard]] const std::string& fault() const { return fault_; }
  [[nodiscard]] int64_t lines() const { return lines_.line_number(); }
  /// Returns the number of lines, after dropping trailing blank lines to come as close as possible to
  /// `wanted`.
  [[nodiscard]] int64_t lines_beside(int64_t wanted) const {
    return std::clamp(wanted, last_with_text_, lines());
  }

 private:
  LineReader lines_;
  std::optional<std::string> line_;
  std::string fault_;
  int64_t last_with_text_ = 0;
};

void check_lengths(Side& input, Side& target, const ImportRequest& request) {
  for (Side* side : {&input, &target}) {
    while (side->advance()) {
    }
  }
  const int64_t inputs = input.lines_beside(target.lines());
  const int64_t targets = target.lines_beside(inputs);
  if (inputs == targets) return;
  throw InputError("{} has {}, but {} has {}. Line N of one must go with line N of the other.",
                   request.sources[0].string(), counted(inputs, "line"), request.sources[1].string(),
                   with_commas(targets));
}

class TextImporter final : public Importer {
 public:
  void declare(Keys& keys) override {
    tokens_.declare(keys, "bpe");
    keys.add("target-vocab", target_model_, "a SentencePiece model for the target alone");
    keys.add("joint", joint_, "auto", "learn one vocabulary from both sides; auto is true for bpe alone");
  }

  void read(const ImportRequest& request, Intake& intake) const override {
    const PairOptions chosen = options();
    Side input(request.sources.at(0));
    Side target(request.sources.at(1));
    Spool pairs(3, intake);
    while (input.advance() && target.advance()) {
      const std::string name = fmt::format("line {}", input.lines());
      if (!input.fault().empty() || !target.fault().empty()) {
        intake.refuse(input.fault().empty() ? target.fault() : input.fault());
      } else if (input.text().empty() && target.text().empty()) {
        intake.tally().add("Left out {} with no text in either file", "line", name);
      } else {
        if (input.text().empty() || target.text().empty()) {
          intake.tally().add("Kept {} with text in only one file; check that the files line up", "line",
                             name);
        }
        pairs.add({name, input.text(), target.text()});
      }
    }
    check_lengths(input, target, request);
    pairs.close();
    tokenise(pairs, chosen, request, intake);
  }

 private:
  [[nodiscard]] PairOptions options() const {
    PairOptions both{.input = tokens_, .target = tokens_, .joint = joint_};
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

}  // namespace dtrain
