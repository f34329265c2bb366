#include "dtrain/inference/eval.hpp"

#include "dtrain/run/dataset_info.hpp"

namespace dtrain {

Json evaluate_dataset(const TrainedModel& model, const EvaluatorOptions& options,
                      const device::Device& device, const fs::path& path, const Group& group) {
  const Survey data = survey(path, model.task, group);
  check_data_fits(model.data, data, group);
  std::unique_ptr<Task> task;
  group.together([&] { task = model.load(device.torch); });
  if (group.is_root()) model.announce();

  Workers workers(options.workers);
  Json event = Validation(*data.data, options, device, group)
                   .run(*task, workers, model.step, [] { return false; })
                   .value_or(Json());
  if (!model.averaged.empty()) event["averaged"] = model.averaged;
  return event;
}

}  // namespace dtrain
