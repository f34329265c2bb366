// What the tasks on token ids share: padding and parsing them, and the checks of a user's model.
#pragma once

#include "tasks/conversions.hpp"

namespace dtrain::tasks {

int64_t longest_row(const std::vector<Ids>& rows);
at::Tensor row_lengths(const std::vector<Ids>& rows);
/// Returns the rows as int64 [rows, width], each followed by `padding`.
at::Tensor pad_rows(const std::vector<Ids>& rows, int64_t width, int64_t padding);
std::vector<Ids> input_ids(std::span<const Inputs> samples);
/// Parses text by the field's vocabulary, or else as ids. Throws InputError for an id that the model lacks.
Value parse_tokens(std::string_view text, const FieldSpec& field);

/// Throws InputError if the model's input of this number has no embedding for some id of the field, or for
/// one of the `special` ids.
void check_knows_ids(const models::UserModel& model, size_t input, const FieldSpec& field,
                     std::span<const int64_t> special);
/// Raises the field's number of ids to the least of the model's `limits`, if all are known and no vocabulary
/// fixes it.
void widen_to_model(FieldSpec& field, std::initializer_list<std::optional<int64_t>> limits);
/// Throws InputError unless the output is a logit for each of at least `ids` ids, at each of the tokens.
void check_token_logits(const models::UserModel& model, const models::ModelOutput& output,
                        const at::Tensor& tokens, int64_t ids);
/// Throws InputError if a position's logits depend on a later token of the last input. Such a model learns
/// to copy the answer, and its loss falls to 0. `fields` are those of its inputs.
void check_is_causal(models::UserModel& model, std::span<const FieldSpec> fields);

}  // namespace dtrain::tasks
