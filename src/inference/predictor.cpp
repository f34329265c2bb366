#include <ATen/ATen.h>

#include "dtrain/inference/drawing.hpp"
#include "dtrain/mpi/read_on_root.hpp"
#include "dtrain/run/dataset_info.hpp"
#include "dtrain/telemetry/console.hpp"
#include "inference/line_predictor.hpp"
#include "inference/prediction_file.hpp"

namespace dtrain::inference {
namespace {

/// Prints the answers on rank 0, or writes them to the file of --out.
class AnswerWriter {
 public:
  AnswerWriter(const TrainedModel& model, const PredictRequest& request)
      : request_(request),
        format_{.checkpoint = model.checkpoint,
                .data = request.data,
                .has_text = model.task.predicts_text(),
                .has_objects = model.task.detects(),
                .classes = model.task.detects() ? model.data.target().legend : shards::FieldMetadata()},
        file_(request.out.empty() ? nullptr : PredictionFile::create(request.out, format_)) {}

  [[nodiscard]] bool shows_details() const { return file_ || request_.json; }
  void warn(const std::string& text) { console_.warning(text); }

  /// `data` has the classes that the source of a detector's next inputs names, if any.
  void use_classes_of(const shards::FieldMetadata& data) {
    if (!file_) return;
    if (const std::optional<std::string> warning = file_->use_classes_of(data)) warn(*warning);
  }

  void write(std::vector<Prediction> answers) {
    if (answers.empty()) return;
    count_ += std::ssize(answers);
    for (const Prediction& answer : answers) {
      if (!answer.warning.empty() && !std::exchange(warned_of_input_, true)) warn(answer.warning);
      if (!shows_details() && answer.details.contains("hypotheses") &&
          !std::exchange(warned_of_lists_, true)) {
        warn("only the best of decode.nbest is printed. Give --json or --out for the whole lists.");
      }
    }
    if (file_) return file_->append(std::move(answers));
    const auto line_of = [&](const Prediction& one) {
      return request_.json ? format_.json_line(one) : one.text();
    };
    console_.line(join(c10::fmap(answers, line_of), "\n"));
    telemetry::flush_stdout();
  }

  void close() {
    if (!file_) return;
    file_->close();
    console_.line(fmt::format("Wrote {} to {}", pluralize(count_, "answer"), request_.out.string()));
    telemetry::flush_stdout();
  }

 private:
  const PredictRequest& request_;
  RowFormat format_;
  std::unique_ptr<PredictionFile> file_;
  telemetry::Console console_{telemetry::Console::Style::lines};
  int64_t count_ = 0;
  bool warned_of_input_ = false;
  bool warned_of_lists_ = false;
};

/// Returns the next work for all ranks: {"blocks": up to one list of lines for each}, {"dataset": its path},
/// or null at the end.
Json next_round(OperandReader& reader, int64_t lines_per_block, int ranks) {
  Json blocks = Json::array();
  while (std::ssize(blocks) < ranks && (blocks.empty() || reader.has_more_lines())) {
    const std::vector<InputLine> lines = reader.next_lines(lines_per_block);
    if (lines.empty()) break;
    blocks.push_back(c10::fmap(lines, [](const InputLine& line) {
      return Json::array({line.text, line.name, line.place, line.is_png});
    }));
  }
  if (!blocks.empty()) return {{"blocks", std::move(blocks)}};
  const std::optional<fs::path> dataset = reader.next_dataset();
  return dataset ? Json{{"dataset", dataset->string()}} : Json();
}

/// Shares the inputs among the ranks, a round at a time, and has rank 0 write the answers in order.
class Predictor {
 public:
  Predictor(const TrainedModel& model, const device::Device& device, const PredictRequest& request,
            const mpi::Group& group)
      : model_(model), device_(device), request_(request), group_(group) {
    group.run_on_all([&] {
      if (!request.drawings.empty() && !model.task.detects()) {
        throw InputError("--draw is for boxes, but this model's task is {}. Leave it out.",
                         model.task.kind().name);
      }
      task_ = model.load(device.torch);
      lines_ = std::make_unique<LinePredictor>(model, *task_, device, group.rank_status(),
                                               std::bind_front(&Predictor::draw, this));
    });
    group.run_on_root([&] {
      writer_ = std::make_unique<AnswerWriter>(model, request);
      model.print_source();
    });
  }

  void run() {
    OperandReader reader(model_, request_, group_.rank_status());
    const auto read = [&] { return next_round(reader, inputs_per_block(model_), group_.size()); };
    group_.rank_status().enter_phase("predicting");
    for (Json round; !(round = mpi::read_on_root(group_, read)).is_null();) {
      if (round.contains("blocks")) {
        predict_blocks(round["blocks"]);
      } else {
        predict_dataset(round["dataset"].get<std::string>());
      }
    }
    group_.run_on_root([&] { writer_->close(); });
  }

 private:
  void predict_blocks(const Json& blocks) {
    std::vector<InputLine> own;
    int64_t first = 0;
    for (int rank = 0; rank < std::ssize(blocks); ++rank) {
      if (rank == group_.rank()) {
        first = inputs_;
        for (const Json& line : blocks[rank]) {
          own.push_back({.text = line[0], .name = line[1], .place = line[2], .is_png = line[3]});
        }
      }
      inputs_ += std::ssize(blocks[rank]);
    }
    std::vector<Prediction> answers;
    const std::exception_ptr failure = catch_exception([&] { lines_->predict(own, first, answers); });
    gather_in_order(std::move(answers), failure, group_,
                    [&](std::vector<Prediction> some) { writer_->write(std::move(some)); });
  }

  void predict_dataset(const fs::path& path) {
    const InputDataset samples(path, model_, group_);
    group_.run_on_root([&] {
      if (!request_.data.empty()) run::check_has_samples(path, samples.size());
      for (const std::string& warning : samples.warnings()) writer_->warn(warning);
      if (request_.writes_coco_results()) writer_->use_classes_of(samples.classes());
    });
    int64_t position = 0;
    predict_in_order(samples, *task_, model_, device_, group_, [&](std::vector<Prediction> answers) {
      for (Prediction& answer : answers) {
        if (writer_->shows_details()) answer.name = samples.name(position);
        if (request_.writes_coco_results()) answer.image_id = samples.image_id(position);
        if (!request_.drawings.empty()) draw(inputs_ + position, samples.at(position), answer);
        ++position;
      }
      writer_->write(std::move(answers));
    });
    if (writer_) writer_->use_classes_of({});
    inputs_ += samples.size();
  }

  void draw(int64_t number, const Inputs& inputs, const Prediction& answer) const {
    if (request_.drawings.empty()) return;
    draw_prediction(inputs.at(kInput).bytes, model_.data, answer.line,
                    request_.drawings / fmt::format("{:06}.jpg", number + 1));
  }

  const TrainedModel& model_;
  const device::Device& device_;
  const PredictRequest& request_;
  const mpi::Group& group_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<LinePredictor> lines_;
  /// Only rank 0 has a writer.
  std::unique_ptr<AnswerWriter> writer_;
  /// The number of inputs in the rounds so far.
  int64_t inputs_ = 0;
};

}  // namespace

void predict(const TrainedModel& model, const device::Device& device, const PredictRequest& request,
             const mpi::Group& group) {
  Predictor(model, device, request, group).run();
}

}  // namespace dtrain::inference
