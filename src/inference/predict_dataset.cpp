#include <ATen/ATen.h>

#include "dtrain/run/dataset_info.hpp"
#include "dtrain/telemetry/console.hpp"
#include "inference/prediction.hpp"
#include "inference/prediction_file.hpp"

namespace dtrain::inference {
void predict_dataset(const TrainedModel& model, const device::Device& device, const fs::path& data,
                     const fs::path& out, const mpi::Group& group) {
  const InputDataset samples(data, model, group);
  std::unique_ptr<Task> task;
  group.run_on_all([&] {
    run::check_has_samples(data, samples.size());
    task = model.load(device.torch);
  });
  std::unique_ptr<PredictionFile> file;
  group.run_on_root([&] {
    model.print_source();
    if (!out.empty()) file = PredictionFile::create(out, model, data);
  });

  telemetry::Console console(telemetry::Console::Style::lines);
  for (const std::string& warning : samples.warnings()) console.warning(warning);
  int64_t written = 0;
  predict_in_order(samples, *task, model, device, group, [&](const std::vector<Prediction>& answers) {
    if (file) {
      std::vector<std::string> names(answers.size());
      for (std::string& name : names) name = samples.name(written++);
      return file->append(answers, names);
    }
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
