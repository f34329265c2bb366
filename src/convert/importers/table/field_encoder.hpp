#pragma once

#include <map>
#include <string>
#include <vector>

#include "columns.hpp"
#include "convert/importers/text/tokens.hpp"

namespace dtrain::convert {

/// Encodes some columns of a table as one field: numbers, a class id or tokens.
class FieldEncoder {
 public:
  enum class Kind : uint8_t { numbers, label, text };
  /// An input column may have at most this many categories, since each becomes a one-hot number.
  static constexpr size_t kMaxCategories = 256;

  /// The encoded value of one field of one sample.
  struct Encoded {
    std::vector<std::byte> bytes;
    std::string_view target_text;
    /// The class id or the number of tokens, for stratifying. It is 0 for numbers.
    int64_t stratum = 0;
  };

  /// Makes one float32 for each numeric column, and a one-hot vector for each other column. The columns must
  /// outlive the encoder. `like` is the field's metadata in the --like dataset, which must be matched.
  static FieldEncoder for_numbers(std::string field, std::span<const TableColumn> columns, char point,
                                  const shards::FieldMetadata& like);
  /// Makes a class id. Integers from 0 are their own ids, and other classes are numbered in name order.
  static FieldEncoder for_label(std::span<const TableColumn> column, char point,
                                const shards::FieldMetadata& like);
  static FieldEncoder for_text(std::string field, shards::Vocabulary vocabulary);

  /// Returns a column's largest number, if all its numbers could be class ids: small integers from 0.
  static std::optional<int64_t> highest_id(const TableColumn& column, char point);

  [[nodiscard]] const shards::FieldMetadata& metadata() const { return metadata_; }
  [[nodiscard]] FieldLayout layout() const;
  /// Describes the field for the user, as in "one of 3 classes: a, b, c".
  [[nodiscard]] std::string description() const;
  /// Encodes one row's cells. For a bad cell, throws InputError that begins with `place`.
  [[nodiscard]] Encoded encode(RowCache::Row cells, const std::string& place, PartFile& part_file) const;

 private:
  /// A column's position in the output: `first` if it is numeric, and else one position for each category.
  struct Slot {
    size_t first = 0;
    std::map<std::string, size_t, std::less<>> categories;
  };

  void name_output_columns();
  void find_slots();
  [[nodiscard]] float number_in(std::string_view cell, const TableColumn& column,
                                const std::string& place) const;
  [[nodiscard]] int32_t label_in(std::string_view cell, const std::string& place) const;

  Kind kind_ = Kind::numbers;
  std::string field_;
  std::span<const TableColumn> columns_;
  char decimal_mark_ = '.';
  shards::FieldMetadata metadata_;
  std::vector<Slot> slots_;
  std::map<std::string, int32_t, std::less<>> labels_;
};

}  // namespace dtrain::convert
