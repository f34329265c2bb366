#include <ATen/ATen.h>

#include "dtrain/checkpoint/checkpoint.hpp"
#include "dtrain/h5/appender.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/telemetry/console.hpp"
#include "inference/prediction.hpp"

namespace dtrain::inference {
namespace {

/// An HDF5 file of predictions, with a row for each sample. It has a shard's layout, so dtrain can read it.
class PredictionFile {
 public:
  PredictionFile(const fs::path& path, const TrainedModel& model, const fs::path& data)
      : file_(path), has_text_(model.task.predicts_text()) {
    file_.set_attribute("checkpoint", fs::absolute(model.checkpoint).string());
    file_.set_attribute("data", fs::absolute(data).string());
  }

  void append(const std::vector<Prediction>& answers) {
    if (answers.empty()) return;
    const std::vector<std::string> names = names_of(answers.front().tensors);
    if (names_.empty()) names_ = names;
    std::vector<std::string> lines;
    for (const Prediction& answer : answers) {
      if (names_of(answer.tensors) != names_) {
        throw InputError(
            "the model returned rows of [{}] for one batch, and of [{}] for another. Return the same, and "
            "give scalars no axes, as with .squeeze().",
            join(names_, ", "), join(names_of(answer.tensors), ", "));
      }
      lines.push_back(answer.line);
    }
    for (size_t part = 0; part < names.size(); ++part) {
      auto rows = c10::fmap(answers, [&](const Prediction& answer) { return answer.tensors[part].second; });
      if (std::ranges::count(names, names[part] + "_length") > 0 && rows.front().dim() > 0) {
        append_ragged(names[part], rows);
      } else {
        for (at::Tensor& row : rows) row = row.unsqueeze(0);
        append_rows(names[part], rows);
      }
    }
    if (has_text_ || names.empty()) file_.append_texts("text", lines);
  }

  void close() { file_.close(); }

 private:
  void append_ragged(const std::string& name, const std::vector<at::Tensor>& samples) {
    const auto [end, is_first] = ends_.try_emplace(name, 0);
    std::vector<int64_t> offsets(is_first ? 1 : 0);
    for (const at::Tensor& sample : samples) offsets.push_back(end->second += sample.size(0));
    append_rows(name + "/values", samples);
    append_rows(name + "/offsets", {at::tensor(offsets)});
  }

  void append_rows(const std::string& name, const std::vector<at::Tensor>& tensors) {
    const std::vector<int64_t>& shape =
        shapes_.try_emplace(name, tensors.front().sizes().slice(1).vec()).first->second;
    for (const at::Tensor& tensor : tensors) {
      if (tensor.sizes().slice(1) == at::IntArrayRef(shape)) continue;
      throw InputError(
          "the model's {0} is {1} for one sample and {2} for another. Return its lengths too, as "
          "'{0}_length', and it is stored as a ragged field.",
          name, shape_text(shape), shape_text(tensor.sizes().slice(1)));
    }
    const at::Tensor rows = at::cat(tensors).contiguous();
    file_.append(name, checkpoint::element_of(rows), shape, bytes_of(rows));
  }

  h5::Appender file_;
  bool has_text_;
  std::vector<std::string> names_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, int64_t> ends_;
};

}  // namespace

void predict_dataset(const TrainedModel& model, const device::Device& device, const fs::path& data,
                     const fs::path& out, const mpi::Group& group) {
  std::optional<InputDataset> inputs;
  std::unique_ptr<Task> task;
  group.run_on_all([&] {
    inputs.emplace(data, model);
    run::check_has_samples(data, inputs->size());
    task = model.load(device.torch);
  });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `run_on_all` throws unless it is set.
  const InputDataset& samples = *inputs;
  const int64_t most = group.all_reduce_max(samples.size());
  std::unique_ptr<PredictionFile> file;
  group.run_on_all([&] {
    if (samples.size() != most) {
      throw InputError("{} has more samples on another rank. Give every node the same dataset.",
                       data.string());
    }
    if (!group.is_root()) return;
    model.print_source();
    if (out.empty()) return;
    if (fs::exists(out)) throw InputError("{} exists. Remove it, or give another --out.", out.string());
    if (out.has_parent_path()) io::make_folder(out.parent_path());
    file = std::make_unique<PredictionFile>(out, model, data);
  });

  telemetry::Console console(telemetry::Console::Style::lines);
  predict_in_order(samples, *task, model, device, group, [&](const std::vector<Prediction>& answers) {
    if (file) return file->append(answers);
    for (const Prediction& answer : answers) console.line(answer.text());
  });
  group.run_on_root([&] {
    if (file) {
      file->close();
      console.line(fmt::format("Wrote {} to {}", pluralize(samples.size(), "answer"), out.string()));
    }
    telemetry::flush_stdout();
  });
}

}  // namespace dtrain::inference
