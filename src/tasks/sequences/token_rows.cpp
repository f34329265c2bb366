#include "token_rows.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/units.hpp"
#include "dtrain/device/device.hpp"

namespace dtrain::tasks {

int64_t longest_row(const std::vector<Ids>& rows) {
  return std::ssize(*std::ranges::max_element(rows, {}, &Ids::size));
}

at::Tensor row_lengths(const std::vector<Ids>& rows) {
  return at::tensor(c10::fmap(rows, [](const Ids& row) -> int64_t { return std::ssize(row); }));
}

at::Tensor pad_rows(const std::vector<Ids>& rows, int64_t width, int64_t padding) {
  const at::Tensor tensor = at::empty({std::ssize(rows), width}, at::kLong);
  int64_t* out = tensor.data_ptr<int64_t>();
  for (const Ids& row : rows)
    out = std::fill_n(std::ranges::copy(row, out).out, width - std::ssize(row), padding);
  return tensor;
}

std::vector<Ids> input_ids(std::span<const Inputs> samples) {
  return c10::fmap(samples, [](const Inputs& inputs) {
    const std::vector<double> numbers = inputs.at(kInput).numbers();
    return Ids(numbers.begin(), numbers.end());
  });
}

Value parse_tokens(std::string_view text, const FieldSpec& field) {
  if (field.legend.vocabulary) return value_of(ElementType::int32, field.legend.vocabulary->encode(text));
  std::vector<int32_t> ids;
  for (const std::string_view word : split(text, ", \t\r[]")) {
    const int64_t id = parse_integer(word).value_or(-1);
    if (id < 0 || id >= field.ids) {
      throw InputError(
          "{} is not a token id from 0 to {}. This model was trained on ids with no vocabulary, so give ids.",
          excerpt(word), field.ids - 1);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return value_of(ElementType::int32, ids);
}

void check_knows_ids(const models::UserModel& model, size_t input, const FieldSpec& field,
                     std::span<const int64_t> special) {
  const int64_t known = model.known_ids(input).value_or(kMaxIds);
  if (field.ids > known) {
    throw InputError(
        "the field {} has token ids up to {}, but {} knows only {}. Make the shards with the model's own "
        "tokenizer.",
        excerpt(field.name), with_commas(field.ids - 1), model.file(), pluralize(known, "token"));
  }
  for (const int64_t id : special) {
    if (id < known) continue;
    throw InputError(
        "{} knows {}, so it has no special token {}. Check model.pad_id, model.start_id and model.end_id.",
        model.file(), pluralize(known, "token"), id);
  }
}

void widen_to_model(FieldSpec& field, const models::UserModel& model, size_t input) {
  if (!field.legend.vocabulary)
    field.ids = std::clamp(model.known_ids(input).value_or(0), field.ids, kMaxIds);
}

void check_token_logits(const models::UserModel& model, const models::ModelOutput& output,
                        const at::Tensor& tokens, int64_t ids) {
  const std::vector<int64_t> shape = output.shape();
  if (shape.size() == 3 && shape[0] == tokens.size(0) && shape[1] == tokens.size(1) && shape[2] >= ids &&
      output.features.is_floating_point())
    return;
  throw InputError(
      "{} returned {} for tokens of shape {}, but this task needs logits of shape [batch, length, {} or "
      "more]. Export "
      "the model with its output layer, as ForCausalLM and ForConditionalGeneration have it.",
      model.file(), shape_text(shape), shape_text(tokens.sizes()), ids);
}

void check_is_causal(models::UserModel& model, size_t inputs, int64_t ids) {
  constexpr int64_t kLength = 4;
  if (ids < 2) return;
  // The two samples differ only in the last token of the last input.
  const at::Tensor same = (at::arange(-kLength, 0) % ids).repeat({2, 1});
  std::vector<models::ModelInput> given(inputs,
                                        {.values = same, .lengths = at::full({2}, kLength, at::kLong)});
  given.back().values = same.clone();
  given.back().values[1][-1].fill_(ids - 2);
  const at::NoGradGuard no_grad;
  const auto buffers =
      c10::fmap(model.buffers(), [](const at::Tensor& buffer) { return std::pair(buffer, buffer.clone()); });
  model.eval();
  std::array<at::Tensor, 2> earlier;
  // A model need not take sequences this short. Each sample runs alone, with the same random numbers.
  const bool failed = nullptr != catch_exception([&] {
                        for (int64_t i = 0; i < 2; ++i) {
                          Dropout none;
                          device::seed_torch(c10::kCPU, RandomKey());
                          const auto one = c10::fmap(given, [&](const models::ModelInput& input) {
                            return models::ModelInput{.values = input.values.narrow(0, i, 1),
                                                      .lengths = input.lengths.narrow(0, i, 1)};
                          });
                          const models::ModelOutput output = model.forward(one, none, /*reusable=*/nullptr);
                          check_token_logits(model, output, one.back().values, 1);
                          earlier.at(i) = output.values().narrow(1, 0, kLength - 1);
                        }
                      });
  model.train();
  for (const auto& [buffer, values] : buffers) buffer.copy_(values);
  if (failed || !((earlier[0] - earlier[1]).abs().max() > 1e-4 * earlier[0].abs().max()).item<bool>()) return;
  throw InputError(
      "{} is not causal: its logits at one position change with a later token, so it would learn to read the "
      "answer. "
      "Give it a causal mask, as is_decoder=True does for BERT; or for a label on each token, give --task "
      "classify.",
      model.file());
}

}  // namespace dtrain::tasks
