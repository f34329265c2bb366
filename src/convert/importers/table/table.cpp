// The `table` importer. One pass finds the columns' types, and a second, over a RowCache, encodes the rows.

#include "dtrain/core/normal_forms.hpp"
#include "field_encoder.hpp"
#include "rows.hpp"

namespace dtrain::convert {
namespace {

/// With a text input, a text target counts as classes if it has few values, each frequent enough on average.
constexpr size_t kMaxTextClasses = 100;
constexpr int64_t kMinRowsPerTextClass = 10;

/// The columns that make up one field: the input or the target.
struct FieldColumns {
  std::string field;
  /// The type is "auto", "numbers", "class" or "text".
  std::string type;
  std::vector<TableColumn> columns;
  /// The index of the field's first cell in the RowCache's rows.
  size_t first = 0;

  [[nodiscard]] RowCache::Row cells(RowCache::Row row) const { return row.subspan(first, columns.size()); }
};

std::string type_of(const shards::FieldMetadata& metadata) {
  if (metadata.vocabulary) return "text";
  return metadata.classes.empty() ? "numbers" : "class";
}

std::string guess_type(const FieldColumns& side, const FieldColumns& input, char point) {
  if (side.columns.size() > 1) return "numbers";
  const TableColumn& column = side.columns[0];
  if (&side == &input) return column.is_numeric() ? "numbers" : "text";
  if (column.is_numeric()) return FieldEncoder::highest_id(column, point) ? "class" : "numbers";
  const bool repeats = !column.has_too_many_values && column.value_counts.size() <= kMaxTextClasses &&
                       column.cells >= kMinRowsPerTextClass * std::ssize(column.value_counts);
  return input.type != "text" || repeats ? "class" : "text";
}

void resolve_type(FieldColumns& side, const FieldColumns& input, char point, const ImportRequest& request) {
  const std::string from_like = type_of(request.like_metadata(side.field));
  if (!request.like.empty() && side.type != "auto" && side.type != from_like) {
    throw InputError("--{}-type is {}, but the dataset given to --like has {}. Leave it out.", side.field,
                     side.type, from_like);
  }
  if (side.type == "auto") side.type = request.like.empty() ? guess_type(side, input, point) : from_like;
  if (side.type != "numbers" && side.columns.size() > 1) {
    throw InputError("as {}, the {} is one column, but --{} names {}. Name one.", side.type, side.field,
                     side.field, side.columns.size());
  }
}

std::string canonical_text(RowCache::Row cells, char point) {
  std::string all;
  for (const std::string_view cell : cells) {
    const std::optional<double> number = parse_localized_number(cell, point);
    all += number ? fmt::format("\t{}", *number) : fmt::format("\t{}", cell);
  }
  return all.substr(1);
}

/// Checks a target that was only guessed to be classes: rejects unique values, and drops missing-value marks.
void check_guessed_classes(TableColumn& column) {
  if (column.is_unique_per_row()) {
    throw InputError(
        "the column {} has no plain numbers, and a different cell in each row. Correct it, or give "
        "--target-type.",
        excerpt(column.name));
  }
  std::erase_if(column.value_counts, [](const auto& kind) {
    return kind.first.size() > 1 && is_missing_value(kind.first) && lower_case(kind.first) != "none";
  });
}

class TableImporter final : public Importer {
 public:
  void declare(config::Keys& keys) override {
    declare_names(keys, "input", input_,
                  "the input's columns: names, or patterns with * and ?; by default all others");
    declare_names(keys, "target", target_, "the target's column, or several numeric columns");
    declare_names(keys, "columns", columns_, "the names of all columns, for a file with no header");
    keys.add("input-type", input_type_, "what the input is").one_of({"auto", "numbers", "text"});
    keys.add("target-type", target_type_, "what the target is").one_of({"auto", "class", "numbers", "text"});
    keys.add("decimal", decimal_, "the decimal mark in numbers").one_of({"auto", "point", "comma"});
    tokens_.declare(keys, "bpe");
  }

  void read(const ImportRequest& request, ImportContext& context) const override {
    const fs::path& path = request.sources.at(0);
    if (column_names(target_).empty()) {
      throw InputError("--target is missing. Name the column that the model is to learn.");
    }
    TableRows rows(path, target_, column_names(columns_), context);
    if (rows.is_json() && decimal_ != "auto") {
      throw InputError("{} is JSON, whose numbers have a point. Leave out --decimal.", path.string());
    }
    if (rows.is_json() && !columns_.empty()) {
      throw InputError("{} is JSON, whose keys name the columns. Leave out --columns.", path.string());
    }
    FieldColumns target{.field = "target",
                        .type = target_type_,
                        .columns = select_columns(target_, rows.columns(), "--target", path)};
    FieldColumns input{
        .field = "input", .type = input_type_, .columns = inputs(rows, target, request), .first = 1};
    target.first = 1 + input.columns.size();
    RowCache cache(target.first + target.columns.size(), context);
    fill(cache, rows, input, target, path);

    const char point = rows.is_json() ? kPlainOnly : decimal_mark(input, target, rows.has_semicolons());
    for (FieldColumns* side : {&input, &target}) resolve_type(*side, input, point, request);
    check_flags_apply(input, target);
    if (target.type == "class" && target_type_ == "auto" && request.like.empty()) {
      check_guessed_classes(target.columns[0]);
    }
    const auto holds_out = [&](RowCache::Row row) {
      return request.valid_fraction > 0 && request.is_held_out(canonical_text(input.cells(row), point));
    };
    const auto encoder_for = [&](const FieldColumns& side, size_t texts) {
      const shards::FieldMetadata& like = request.like_metadata(side.field);
      if (side.type == "numbers") return FieldEncoder::for_numbers(side.field, side.columns, point, like);
      if (side.type == "class") return FieldEncoder::for_label(side.columns, point, like);
      return FieldEncoder::for_text(
          side.field, make_vocabulary(side.field, texts_in(cache, side.first, texts, holds_out), tokens_,
                                      request, context));
    };
    const bool joint =
        input.type == "text" && target.type == "text" && request.like.empty() && tokens_.is_bpe();
    const FieldEncoder inputs = encoder_for(input, joint ? 2 : 1);
    const std::optional<shards::Vocabulary>& shared = inputs.metadata().vocabulary;
    const FieldEncoder targets =
        joint && shared ? FieldEncoder::for_text("target", *shared) : encoder_for(target, 1);
    context.note(fmt::format("The input is {}.", inputs.description()));
    context.note(fmt::format("The target is {}.", targets.description()));

    const auto work = [&](RowCache::Row row, PartFile& part_file) {
      const std::string place = fmt::format("{}:{}", path.string(), row[0]);
      const FieldEncoder::Encoded in = inputs.encode(input.cells(row), place, part_file);
      const FieldEncoder::Encoded out = targets.encode(target.cells(row), place, part_file);
      part_file.add({.name = fmt::format("line {}", row[0]),
                     .values = {in.bytes, out.bytes},
                     .target_text = out.target_text,
                     .stratum = target.type == "class" ? (out.stratum << 32) + in.stratum
                                                       : std::max(in.stratum, out.stratum),
                     .held_out = holds_out(row)});
    };
    ImportJobs jobs = cache.jobs({{"input", inputs.layout()}, {"target", targets.layout()}}, work);
    jobs.digest = [&, of_rows = jobs.digest](int64_t job) {
      return of_rows(job).with(point).with(order_of(input));
    };
    context.run(jobs, {{"input", inputs.metadata()}, {"target", targets.metadata()}});
  }

 private:
  static void declare_names(config::Keys& keys, std::string flag, std::vector<std::string>& words,
                            std::string help) {
    keys.add_parsed(
            std::move(flag),
            [&words](std::string_view word) { words.push_back(to_nfkc_casefold(trim(word))); },
            [&words] { return join(words, ","); }, std::move(help))
        .takes_many = true;
  }

  [[nodiscard]] std::vector<TableColumn> inputs(const TableRows& rows, const FieldColumns& target,
                                                const ImportRequest& request) const {
    const std::string file = request.sources[0];
    std::vector<std::string> names = input_;
    const auto is_target = [&](const std::string& name) {
      return std::ranges::count(target.columns, name, &TableColumn::name) > 0;
    };
    if (const auto both = std::ranges::find_if(names, is_target); both != names.end()) {
      throw InputError("{} is in both --input and --target. Leave it out of one.", excerpt(*both));
    }
    if (names.empty()) {
      // A column with no name is the row index that pandas and R write, so it is left out.
      std::ranges::copy_if(rows.columns(), std::back_inserter(names),
                           [](const std::string& name) { return !name.empty(); });
    }
    std::vector<TableColumn> columns = select_columns(names, rows.columns(), "--input", file);
    std::erase_if(columns, [&](const TableColumn& column) { return is_target(column.name); });
    if (columns.empty()) {
      throw InputError("{} has no column beside the target's. Is it the right file?", file);
    }
    return columns;
  }

  void check_flags_apply(const FieldColumns& input, const FieldColumns& target) const {
    if (tokens_.is_any_given() && input.type != "text" && target.type != "text") {
      throw InputError(
          "neither the input nor the target is text, so there is no vocabulary. Leave out --tokens, "
          "--vocab-size and --vocab, or name a text column with --input.");
    }
    const auto has_numbers = [](const FieldColumns& side) {
      return side.type != "text" && std::ranges::any_of(side.columns, &TableColumn::is_numeric);
    };
    if (decimal_ != "auto" && !has_numbers(input) && !has_numbers(target)) {
      throw InputError("neither the input nor the target has a column of numbers. Leave out --decimal.");
    }
  }

  static void fill(RowCache& cache, TableRows& rows, FieldColumns& input, FieldColumns& target,
                   const fs::path& path) {
    std::vector<std::string_view> cells;
    while (std::optional<std::vector<std::string>> row = rows.next()) {
      cells = {std::string_view(rows.place()).substr(path.native().size() + 1)};
      for (FieldColumns* side : {&input, &target}) {
        for (TableColumn& column : side->columns) {
          std::string& cell = (*row)[column.index];
          cell = to_nfc(cell);
          std::ranges::replace_if(
              cell, [](char letter) { return letter == '\n' || letter == '\r' || letter == '\0'; }, ' ');
          column.add(cell, rows.place(),
                     side == &input ? FieldEncoder::kMaxCategories : TableColumn::kMaxDistinctValues);
          cells.emplace_back(cell);
        }
      }
      cache.add(cells);
    }
    cache.flush();
  }

  [[nodiscard]] char decimal_mark(const FieldColumns& input, const FieldColumns& target,
                                  bool has_semicolons) const {
    if (decimal_ != "auto") return decimal_ == "comma" ? ',' : '.';
    DecimalMarks signs;
    for (const FieldColumns* side : {&input, &target}) {
      for (const TableColumn& column : side->columns) {
        if (column.is_numeric() && side->type != "text") signs.add(column.decimal_marks);
      }
    }
    return signs.resolve(has_semicolons);
  }

  static RandomKey order_of(const FieldColumns& side) {
    RandomKey key;
    for (const TableColumn& column : side.columns) key = key.with(column.name);
    return key;
  }

  std::vector<std::string> input_;
  std::vector<std::string> target_;
  std::vector<std::string> columns_;
  std::string input_type_ = "auto";
  std::string target_type_ = "auto";
  std::string decimal_ = "auto";
  TokenOptions tokens_;
};

}  // namespace

std::unique_ptr<Importer> make_table_importer() { return std::make_unique<TableImporter>(); }

}  // namespace dtrain::convert
