#include "inference/prediction.hpp"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <cstring>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/device/autocast.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/run/dataset_listing.hpp"

namespace dtrain::inference {
namespace {

std::string serialize(const std::vector<Prediction>& answers) {
  Json list = Json::array();
  for (const Prediction& answer : answers) {
    Json tensors = Json::array();
    for (const auto& [name, tensor] : answer.tensors) {
      const at::Tensor values = tensor.contiguous();
      const auto* first = static_cast<const uint8_t*>(values.const_data_ptr());
      tensors.push_back(Json::array({name, static_cast<int>(values.scalar_type()), values.sizes().vec(),
                                     Json::binary({first, first + values.nbytes()})}));
    }
    list.push_back(Json::array(
        {answer.name, answer.line, answer.details, answer.is_blank, answer.warning, std::move(tensors)}));
  }
  std::string bytes;
  Json::to_cbor(list, bytes);
  return bytes;
}

std::vector<Prediction> deserialize(const std::string& bytes) {
  std::vector<Prediction> answers;
  for (const Json& entry : Json::from_cbor(bytes)) {
    Prediction& answer = answers.emplace_back(Prediction{
        .name = entry[0], .line = entry[1], .details = entry[2], .is_blank = entry[3], .warning = entry[4]});
    for (const Json& part : entry[5]) {
      const at::Tensor tensor =
          at::empty(part[2].get<std::vector<int64_t>>(), static_cast<at::ScalarType>(part[1].get<int>()));
      std::ranges::copy(std::as_bytes(std::span(part[3].get_binary())), bytes_of(tensor).begin());
      answer.tensors.emplace_back(part[0], tensor);
    }
  }
  return answers;
}

/// A block of consecutive samples, whose batches the loader threads are preparing.
struct LoadingBlock {
  Range positions;
  /// For each batch, the indices of its samples within the block.
  std::vector<std::vector<int64_t>> places;
  std::vector<std::future<Batch>> batches;
};

LoadingBlock start_loading(Range positions, const InputDataset& inputs, const Task& task,
                           const TrainedModel& model, loader::ThreadPool& workers) {
  std::vector<int64_t> lengths;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    lengths.push_back(inputs.length(position));
  }
  LoadingBlock block{.positions = positions, .places = sampling::batches_by_length(lengths, model.batch)};
  for (const std::vector<int64_t>& places : block.places) {
    block.batches.push_back(workers.submit([&inputs, &task, &model, places, first = positions.begin] {
      const auto samples = c10::fmap(places, [&](int64_t place) { return inputs.at(first + place); });
      try {
        return collate_finite(samples, task, model.data);
      } catch (const InputError&) {
        // Collate a failed batch again, a sample at a time, so that the error names the sample.
        for (size_t i = 0; i < samples.size(); ++i) {
          try {
            collate_finite(std::span(samples).subspan(i, 1), task, model.data);
          } catch (const InputError& error) {
            throw InputError("{}: {}", inputs.place(first + places[i]), error.what());
          }
        }
        throw;
      }
    }));
  }
  return block;
}

/// Gives every rank the rows that rank 0 has.
void broadcast_rows(std::vector<convert::TableInputs::Row>& rows, const mpi::Group& group) {
  if (group.size() == 1) return;
  const Json all = mpi::read_on_root(group, [&] {
    Json packed = Json::array();
    for (const auto& [name, place, input] : rows) {
      std::vector<uint8_t> bytes(input.bytes.size());
      std::ranges::transform(input.bytes, bytes.begin(), std::to_integer<uint8_t>);
      packed.push_back(Json::array({name, place, input.element, Json::binary(std::move(bytes))}));
    }
    return packed;
  });
  if (group.is_root()) return;
  for (const Json& row : all) {
    const auto bytes = std::as_bytes(std::span(row.at(3).get_binary()));
    rows.push_back(
        {.name = row.at(0),
         .place = row.at(1),
         .input = {.element = row.at(2).get<ElementType>(), .bytes = {bytes.begin(), bytes.end()}}});
  }
}

}  // namespace

InputDataset::InputDataset(const fs::path& path, const TrainedModel& model, const mpi::Group& group)
    : model_(model) {
  const Json is_table = mpi::read_on_root(
      group, [&] { return Json(convert::TableInputs::is_table(path, model.data.input().legend)); });
  is_table.get<bool>() ? read_table(path, group) : open_shards(path, group);
}

void InputDataset::read_table(const fs::path& path, const mpi::Group& group) {
  group.run_on_root([&] {
    table_ = convert::TableInputs::read(path, model_.data.input().legend);
    for (int64_t row = 0; row < size(); ++row) {
      if (length(row) - 1 <= model_.task.longest_input()) continue;
      throw InputError("{}: the text has more than the limit of {}. Split it.", place(row),
                       model_.task.kind().length_text(model_.task.longest_input()));
    }
  });
  broadcast_rows(table_.rows, group);
}

void InputDataset::open_shards(const fs::path& path, const mpi::Group& group) {
  std::vector<std::string> names;
  group.run_on_all([&] {
    names = model_.task.field_names();
    run::check_field_count(model_.data, names.size());
  });
  shards::DatasetFiles listing = run::list_dataset(path, group).files;
  model_fields_ = model_.task.kind().inputs(model_.data);
  if (model_.task.kind().takes_all_fields()) {
    // Task script does not say which fields are targets, so take all the model's fields that the data has.
    const auto read_fields = [&] { return Json(shards::Shard::fields_in(listing.files.front())); };
    const auto present = mpi::read_on_root(group, read_fields).get<std::vector<std::string>>();
    model_fields_ = model_.data.all();
    std::erase_if(model_fields_, [&](size_t place) {
      return std::ranges::count(present, without_leading_slash(names.at(place))) == 0;
    });
    if (model_fields_.empty()) model_fields_ = model_.data.all();
  }
  const auto open = c10::fmap(model_fields_, [&](size_t place) { return names.at(place); });
  data_ = run::open_dataset(std::move(listing), open, group);
  run::for_each_local_shard(*data_, group, [](const auto& shard, int64_t) { shard->check_chunks_written(); });
  for (const std::string& name : open) legends_.push_back(data_->listing().metadata(name));
}

std::string InputDataset::place(int64_t position) const {
  return data_ ? data_->at(position).place() : table_.rows[position].place;
}

Inputs InputDataset::at(int64_t position) const {
  if (!data_) return {{kInput, table_.rows[position].input}};
  const Sample sample = data_->at(position);
  Inputs inputs;
  for (size_t field = 0; field < model_fields_.size(); ++field) {
    // Compare vocabularies only at a shard's first sample, since comparing them is slow.
    model_.task.check_input(sample, field, sample.index == 0 ? legends_[field] : shards::FieldMetadata(),
                            model_.data, model_fields_[field]);
    inputs[model_fields_[field]] =
        tasks::ConfiguredTask::read_input(sample, field, model_.data, model_fields_[field]);
  }
  return inputs;
}

std::string InputDataset::name(int64_t position) const {
  return data_ ? sample_name(data_->at(position)) : table_.rows[position].name;
}

int64_t InputDataset::image_id(int64_t position) const {
  if (!data_) return position;
  const Sample sample = data_->at(position);
  const std::optional<Value> id = sample.shard->read_other("id", sample.index);
  if (!id || id->size() != 1) return position;
  if (id->element != ElementType::int64) return std::llround(id->numbers()[0]);
  // A double cannot hold an id that is a 64-bit hash.
  int64_t exact = 0;
  std::memcpy(&exact, id->bytes.data(), sizeof exact);
  return exact;
}

shards::FieldMetadata InputDataset::classes() const {
  if (!data_) return {};
  shards::FieldMetadata target = data_->listing().metadata(model_.task.field_names().at(kTarget));
  // With --like, the target has that dataset's category ids, and the field id has the source's own.
  std::vector<int64_t> own = data_->listing().metadata("id").category_ids;
  if (!own.empty()) target.category_ids = std::move(own);
  const std::optional<shards::Manifest>& manifest = data_->listing().manifest;
  if (manifest && manifest->kind == "coco" && !target.classes.empty() && target.category_ids.empty()) {
    throw InputError(
        "{} does not record its COCO file's category ids, which a results file needs. Run dtrain-shard coco "
        "again, or give an --out that ends in .jsonl.",
        data_->listing().path.string());
  }
  return target;
}

std::string sample_name(const Sample& sample) {
  const std::string given = sample.shard->name(sample.index);
  return given.empty() ? fmt::format("{}:{}", sample.shard->path().string(), sample.index) : given;
}

int64_t InputDataset::length(int64_t position) const {
  if (!data_) return model_.task.input_length(table_.rows[position].input, model_.data.input()) + 1;
  int64_t longest = 0;
  for (size_t field = 0; field < model_fields_.size(); ++field) {
    if (!model_.task.input_has_length(model_.data.fields[model_fields_[field]])) continue;
    const Sample sample = data_->at(position);
    longest = std::max(longest, sample.shard->length(field, sample.index));
  }
  return longest + 1;
}

Batch collate_finite(std::span<const Inputs> samples, const Task& task, const DataSpec& spec) {
  Batch batch = task.collate_inputs(samples);
  for (const at::Tensor& tensor : batch.tensors) {
    if (spec.script || tensor.scalar_type() != at::kFloat) continue;
    const std::span<const float> values(tensor.const_data_ptr<float>(), tensor.numel());
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) continue;
    throw InputError(
        "an input has a NaN, an infinity or a number too large for float32. dtrain-shard verify finds those "
        "in shards.");
  }
  return batch;
}

std::vector<Prediction> Prediction::split(const Answers& answers) {
  std::vector<Prediction> each;
  const std::map<std::string, at::Tensor> by_name(answers.tensors.begin(), answers.tensors.end());
  for (const std::string& line : answers.lines) {
    const int64_t i = std::ssize(each);
    Prediction& answer = each.emplace_back(Prediction{.line = line});
    if (!answers.details.empty()) answer.details = answers.details.at(i);
    for (const auto& [field, tensor] : answers.tensors) {
      at::Tensor own = tensor[i].to(checkpoint::stored_type(tensor));
      if (const auto lengths = by_name.find(field + "_length"); lengths != by_name.end() && own.dim() > 0) {
        own = own.slice(0, 0, lengths->second[i].item<int64_t>());
      }
      answer.tensors.emplace_back(field, own);
    }
  }
  return each;
}

std::string numbers_text(const at::Tensor& tensor, std::string_view separator) {
  const at::Tensor values = tensor.contiguous();
  std::string text;
  dispatch_element_type(checkpoint::element_of(values), [&]<class T>(T /*zero*/) {
    const T* first = static_cast<const T*>(values.const_data_ptr());
    text = fmt::format("{}", fmt::join(first, first + values.numel(), separator));
  });
  return text;
}

std::string Prediction::text() const {
  if (!line.empty() || tensors.empty()) return printable_line(line);
  std::vector<std::string> parts;
  for (const auto& [field, tensor] : tensors) {
    parts.push_back((tensors.size() > 1 ? field + ": " : "") + numbers_text(tensor, " "));
  }
  return join(parts, "\t");
}

int64_t inputs_per_block(const TrainedModel& model) {
  constexpr int64_t kBatches = 4;
  constexpr int64_t kSequences = 512;
  constexpr int64_t kMostSentences = 16384;
  const FieldSpec& input = model.data.input();
  const bool is_text =
      model.task.input_has_length(input) && !input.layout.encoded && input.layout.shape.empty();
  if (model.batch.size) return std::max(kBatches * *model.batch.size, is_text ? kSequences : 1);
  // Sentences of 32 tokens then fill eight batches.
  return is_text ? std::clamp(model.batch.budget() / 4, kSequences, kMostSentences) : kSequences;
}

void gather_in_order(std::vector<Prediction> answers, const std::exception_ptr& failure,
                     const mpi::Group& group, const TakePredictions& take) {
  const int last = group.first_rank_where(failure != nullptr).value_or(group.size() - 1);
  const std::string bytes = group.is_root() ? "" : serialize(answers);
  // Rank 0 must receive from every rank even after `take` has failed, or the senders would wait for ever.
  std::exception_ptr refusal = group.is_root() ? catch_exception([&] { take(std::move(answers)); }) : nullptr;
  for (int from = 1; from <= last; ++from) {
    const std::string theirs = group.send_to_root(bytes, from);
    if (group.is_root() && !refusal) refusal = catch_exception([&] { take(deserialize(theirs)); });
  }
  group.share_failure(refusal ? refusal : failure);
}

void predict_in_order(const InputDataset& inputs, Task& task, const TrainedModel& model,
                      const device::Device& device, const mpi::Group& group, const TakePredictions& take) {
  group.rank_status().enter_phase("predicting");
  const at::NoGradGuard no_grad;
  const device::Autocast autocast(device);
  const int64_t each = inputs_per_block(model);
  step::BatchRunner runner(device, model.batch);
  loader::ThreadPool workers(model.workers);
  const auto start = [&](int64_t round) {
    const int64_t first = std::min(((round * group.size()) + group.rank()) * each, inputs.size());
    return start_loading({.begin = first, .end = std::min(first + each, inputs.size())}, inputs, task, model,
                         workers);
  };
  LoadingBlock next;
  group.run_on_all([&] { next = start(0); });
  for (int64_t round = 0; round * group.size() * each < inputs.size(); ++round) {
    std::vector<Prediction> answers;
    group.run_on_all([&] {
      LoadingBlock mine = std::exchange(next, start(round + 1));
      answers.resize(mine.positions.size());
      for (size_t i = 0; i < mine.batches.size(); ++i) {
        device::seed_torch(
            device.torch,
            RandomKey(model.task.setup().seed).with(mine.positions.begin + mine.places[i].front()));
        runner.run(mine.batches[i].get(), [&](const Batch& batch) {
          auto place = mine.places[i].begin();
          for (Prediction& answer : Prediction::split(task.predict(batch))) {
            answers[*place++] = std::move(answer);
          }
        });
        group.rank_status().report_progress();
      }
    });
    gather_in_order(std::move(answers), nullptr, group, take);
  }
}

}  // namespace dtrain::inference
