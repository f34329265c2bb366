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
  for (const Ids& row : rows) {
    out = std::fill_n(std::ranges::copy(row, out).out, width - std::ssize(row), padding);
  }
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

void widen_to_model(FieldSpec& field, std::initializer_list<std::optional<int64_t>> limits) {
  int64_t known = kMaxIds;
  for (const std::optional<int64_t>& limit : limits) known = std::min(known, limit.value_or(0));
  if (!field.legend.vocabulary) field.ids = std::max(field.ids, known);
}

void check_token_logits(const models::UserModel& model, const models::ModelOutput& output,
                        const at::Tensor& tokens, int64_t ids) {
  const std::vector<int64_t> shape = output.shape();
  if (shape.size() == 3 && shape[0] == tokens.size(0) && shape[1] == tokens.size(1) && shape[2] >= ids &&
      output.features.is_floating_point()) {
    return;
  }
  throw InputError(
      "{} returned {} for tokens of shape {}, but this task needs logits of shape [batch, length, {} or "
      "more]. Export "
      "the model with its output layer, as ForCausalLM and ForConditionalGeneration have it.",
      model.file(), shape_text(shape), shape_text(tokens.sizes()), ids);
}

void check_is_causal(models::UserModel& model, std::span<const FieldSpec> fields) {
  constexpr int64_t kShortLength = 4;
  const int64_t ids = std::ranges::min(fields, {}, &FieldSpec::ids).ids;
  std::vector<models::ModelInput> inputs;
  for (const FieldSpec& field : fields) {
    const bool is_block = fields.size() == 1 && !field.layout.ragged && !model.pads_to_longest();
    const int64_t length =
        model.length_limit(inputs.size()).padded(is_block ? product(field.layout.shape) : kShortLength);
    inputs.push_back({.values = (at::arange(-length, 0) % std::max<int64_t>(ids, 1)).unsqueeze(0),
                      .lengths = at::full({1}, length, at::kLong)});
  }
  at::Tensor& last = inputs.back().values;
  if (ids < 2 || last.size(1) < 2) return;
  const at::NoGradGuard no_grad;
  const auto buffers =
      c10::fmap(model.buffers(), [](const at::Tensor& buffer) { return std::pair(buffer, buffer.clone()); });
  model.eval();
  std::array<at::Tensor, 2> earlier;
  // The two runs differ only in the last token. A model that cannot take them goes unchecked.
  const bool failed = nullptr != catch_exception([&] {
                        for (at::Tensor& logits : earlier) {
                          Dropout none;
                          device::seed_torch(c10::kCPU, RandomKey());
                          const models::ModelOutput output =
                              model.forward(inputs, none, /*reusable=*/nullptr);
                          check_token_logits(model, output, last, 1);
                          logits = output.values().slice(1, 0, -1);
                          last = last.clone();
                          last[0][-1].fill_(ids - 2);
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
