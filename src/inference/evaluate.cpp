#include <ATen/ATen.h>

#include "dtrain/run/dataset_info.hpp"
#include "inference/prediction_file.hpp"

namespace dtrain::inference {
namespace {

/// The samples' results. They come in the order of the batches, so they are kept packed until all are known.
class SampleResults {
 public:
  void add(int64_t position, const std::string& name, const Json& result) {
    packed_.push_back(Json::array({position, Json::binary(Json::to_cbor(Json::array({name, result})))}));
  }

  /// Writes the results of all ranks to rank 0's file, in the order of the samples. Collective.
  void write(PredictionFile* file, int64_t samples, const mpi::Group& group) {
    std::vector<std::vector<uint8_t>> rows(group.is_root() ? samples : 0);
    std::string own;
    Json::to_cbor(std::exchange(packed_, {}), own);
    for (int from = 0; from < group.size(); ++from) {
      const std::string theirs = group.send_to_root(own, from);
      if (!group.is_root()) continue;
      for (Json& entry : Json::from_cbor(theirs)) rows.at(entry[0]).swap(entry[1].get_binary());
      group.rank_status().report_progress();
    }
    group.run_on_root([&] {
      for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
        file->append(unpack(std::span(rows).subspan(first, std::min(kRowsAtOnce, rows.size() - first))));
        group.rank_status().report_progress();
      }
      file->close();
    });
  }

 private:
  static constexpr size_t kRowsAtOnce = 1024;

  static std::vector<Prediction> unpack(std::span<const std::vector<uint8_t>> rows) {
    std::vector<Prediction> results;
    for (const std::vector<uint8_t>& bytes : rows) {
      const Json row = Json::from_cbor(bytes);
      results.push_back({.name = row[0], .details = row[1]});
    }
    return results;
  }

  Json packed_ = Json::array();
};

}  // namespace

Evaluation evaluate_dataset(const TrainedModel& model, const step::EvaluatorOptions& options,
                            const device::Device& device, const fs::path& path, const fs::path& out,
                            const mpi::Group& group) {
  std::unique_ptr<PredictionFile> file;
  group.run_on_root([&] {
    if (!out.empty()) file = PredictionFile::create(out, {.checkpoint = model.checkpoint, .data = path});
  });
  const run::DatasetInfo data = run::scan_dataset(path, model.task, group);
  run::check_data_fits(model.data, data, group);
  std::unique_ptr<Task> task;
  group.run_on_all([&] { task = model.load(device.torch); });
  if (group.is_root()) model.print_source();

  SampleResults results;
  step::Evaluator::ResultCallback keep;
  if (!out.empty()) {
    keep = [&](int64_t position, const Json& result) {
      results.add(position, sample_name(data.data->at(position)), result);
    };
  }
  loader::ThreadPool workers(options.workers);
  step::Evaluator evaluator(*data.data, options, device, group);
  const auto never_stops = [] { return false; };
  Evaluation scores;
  scores.event = evaluator.run(*task, workers, model.step, never_stops, keep).value_or(Json());
  group.run_on_root([&] { scores.by_class = evaluator.take_class_results(*task); });
  if (!out.empty()) results.write(file.get(), data.data->size(), group);
  if (!model.averaged.empty()) scores.event["averaged"] = model.averaged;
  return scores;
}

}  // namespace dtrain::inference
