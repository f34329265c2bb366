#pragma once

#include <map>
#include <string>
#include <vector>

#include "columns.hpp"
#include "convert/importers/text/tokens.hpp"

namespace dtrain {

/// How the cells of some columns become one field.
class Coding {
 public:
  enum class Kind : uint8_t { numbers, label, text };
  /// The most categories in a column of the input.
  static constexpr size_t kMostCategories = 256;

  /// One field of one sample.
  struct Coded {
    std::vector<std::byte> bytes;
    std::string_view wording;
    /// Its class or its length; 0 for numbers.
    int64_t stratum = 0;
  };

  /// The columns must outlive these. With --like, `like` is what the field must come to.
  /// A float32 for each column of numbers, and one for each category of the others.
  static Coding of_numbers(std::string field, std::span<const TableColumn> columns, char point,
                           const Legend& like);
  /// Whole numbers from 0 are their own ids, and other classes are numbered in the order of their names.
  static Coding of_label(std::span<const TableColumn> column, char point, const Legend& like);
  static Coding of_text(std::string field, Vocabulary vocabulary);

  /// The highest of a column's cells, if all its numbers are whole, from 0, and few enough to be class ids.
  static std::optional<int64_t> highest_id(const TableColumn& column, char point);

  [[nodiscard]] const Legend& legend() const { return legend_; }
  [[nodiscard]] FieldLayout layout() const;
  /// For the user, as "3 classes".
  [[nodiscard]] std::string description() const;
  /// Throws InputError that begins with `place`.
  [[nodiscard]] Coded code(Spool::Row cells, const std::string& place, Piece& piece) const;

 private:
  /// Where a column's cell goes among the numbers: at `first`, or at that of its category.
  struct Slot {
    size_t first = 0;
    std::map<std::string, size_t, std::less<>> categories;
  };

  void name_numbers();
  void find_slots();
  [[nodiscard]] float number_in(std::string_view cell, const TableColumn& column,
                                const std::string& place) const;
  [[nodiscard]] int32_t label_in(std::string_view cell, const std::string& place) const;

  Kind kind_ = Kind::numbers;
  std::string field_;
  std::span<const TableColumn> columns_;
  char point_ = '.';
  Legend legend_;
  std::vector<Slot> slots_;
  std::map<std::string, int32_t, std::less<>> labels_;
};

}  // namespace dtrain
