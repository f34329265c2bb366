#include "dtrain/pt2/package.hpp"

#include <array>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "pt2/graph_reader.hpp"

namespace dtrain::pt2 {
namespace {

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kFormatVersion = 1;
constexpr size_t kMaxAxes = 16;
constexpr size_t kMaxNameParts = 64;
constexpr double kMaxTensorBytes = 0x1p40;
constexpr const char* kContract = "extra/dtrain.json";

/// Calls `read` on a record's JSON. The parser does not recurse, and nothing here copies what it built.
template <class Read>
auto from_record(const Archive& archive, const std::string& record, Read read) {
  const std::string text = archive.read(record);
  try {
    return read(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    archive.refuse(fmt::format("its {} is not as torch.export writes it ({:.200})", record,
                               printable_line(error.what())));
  } catch (const InputError& error) {
    throw InputError(
        "{} cannot be trained: in its {}, {}. Write it again with {}, in the PyTorch that dtrain was built "
        "for.",
        archive.name(), record, error.what(), kHowToExport);
  }
}

int64_t bytes_of_type(Type type) {
  constexpr std::array<int64_t, 13> kBytes = {1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 2};
  return kBytes.at(static_cast<size_t>(type) - 1);
}

StoredTensor tensor_of(const std::string& name, const nlohmann::json& entry, const std::string& folder) {
  if (entry.at("use_pickle").get<bool>()) {
    throw InputError("{} is pickled, and dtrain never loads a pickle; make it a plain tensor", excerpt(name));
  }
  const nlohmann::json& meta = entry.at("tensor_meta");
  StoredTensor tensor{.name = name,
                      .record = folder + entry.at("path_name").get<std::string>(),
                      .type = type_of(meta.at("dtype")),
                      .is_parameter = entry.at("is_param").get<bool>(),
                      .requires_grad = meta.at("requires_grad").get<bool>()};
  auto bytes = static_cast<double>(bytes_of_type(tensor.type));
  for (const nlohmann::json& size : meta.at("sizes")) {
    const int64_t extent = tensor.shape.emplace_back(integer_of(size.at("as_int")));
    bytes *= extent < 0 ? HUGE_VAL : static_cast<double>(std::max<int64_t>(extent, 1));
  }
  const bool has_plain_name = printable_line(name) == name && name.find('/') == std::string::npos;
  if (bytes > kMaxTensorBytes || tensor.shape.size() > kMaxAxes || !has_plain_name ||
      split(name, ".").size() > kMaxNameParts) {
    throw InputError("{} has an impossible shape or name", excerpt(name));
  }
  return tensor;
}

/// Reads an index of tensors, in the model's own order.
std::vector<StoredTensor> read_index(const Archive& archive, const std::string& folder,
                                     const std::string& index) {
  return from_record(archive, folder + index, [&](const nlohmann::json& json) {
    std::vector<std::pair<int64_t, StoredTensor>> placed;
    for (const auto& [name, entry] : json.at("config").items()) {
      placed.emplace_back(entry.contains("place") ? integer_of(entry["place"]) : 0,
                          tensor_of(name, entry, folder));
    }
    std::ranges::stable_sort(placed, {}, [](const auto& one) { return one.first; });
    std::vector<StoredTensor> sorted;
    sorted.reserve(placed.size());
    for (auto& [place, tensor] : placed) sorted.push_back(std::move(tensor));
    return sorted;
  });
}

/// Checks each record's size before any memory is taken for it. A checkpoint's copy has no parameters.
void check_records(const Archive& archive, std::span<const StoredTensor> tensors) {
  for (const StoredTensor& tensor : tensors) {
    if (tensor.is_parameter && !archive.has(tensor.record)) continue;
    int64_t bytes = bytes_of_type(tensor.type);
    for (const int64_t extent : tensor.shape) bytes *= extent;
    if (archive.size(tensor.record) == bytes) continue;
    archive.refuse(fmt::format("{} has {} bytes, and its shape needs {}", excerpt(tensor.name),
                               archive.size(tensor.record), bytes));
  }
}

Variant read_variant(const Archive& archive, const std::string& place) {
  const auto read = [](const nlohmann::json& program) {
    const int64_t major = integer_of(program.at("schema_version").at("major"));
    if (major == kSchemaMajor) return read_graph(program);
    throw InputError("the schema has the major version {}, and this dtrain reads version {}", major,
                     kSchemaMajor);
  };
  return {.graph = from_record(archive, place + "models/model.json", read),
          .constants = read_index(archive, place + "data/constants/", "model_constants_config.json")};
}

Condition condition_of(const nlohmann::json& json, std::span<const Package::Example> arguments) {
  Condition condition{.text = printable_line(json.at("text").get<std::string>()),
                      .line = printable_line(json.at("line").get<std::string>())};
  for (const nlohmann::json& item : json.at("formula")) {
    if (item.is_string()) {
      condition.formula.emplace_back(item.get<std::string>());
    } else if (item.is_array()) {
      const Condition::Axis axis{.argument = static_cast<size_t>(integer_of(item.at(0))),
                                 .axis = static_cast<size_t>(integer_of(item.at(1)))};
      if (axis.argument >= arguments.size() || axis.axis >= arguments[axis.argument].shape.size()) {
        throw InputError("a condition names an axis that no argument has");
      }
      condition.formula.emplace_back(axis);
    } else {
      condition.formula.emplace_back(integer_of(item));
    }
  }
  return condition;
}

void read_terms(const nlohmann::json& json, std::span<const Package::Example> arguments, Variant& variant) {
  for (const nlohmann::json& name : json.at("outputs")) {
    Output& output = variant.outputs.emplace_back(Output{.name = printable_line(name.get<std::string>())});
    if (!json.contains("output_shapes")) continue;
    for (const nlohmann::json& size : json["output_shapes"].at(variant.outputs.size() - 1)) {
      output.shape.push_back(integer_of(size));
    }
  }
  for (const nlohmann::json& condition : json.at("conditions")) {
    variant.conditions.push_back(condition_of(condition, arguments));
  }
  const auto given =
      std::ranges::count(variant.graph.inputs, Graph::Input::Kind::argument, &Graph::Input::kind);
  if (given != std::ssize(arguments) || given == 0 || variant.outputs.empty() ||
      variant.outputs.size() != variant.graph.outputs.size()) {
    throw InputError("the arguments or the outputs are not those of the graph");
  }
}

void read_contract(const nlohmann::json& json, Package& package) {
  if (const int64_t version = integer_of(json.at("format_version")); version != kFormatVersion) {
    throw InputError("the format has the version {}, and this dtrain reads version {}", version,
                     kFormatVersion);
  }
  for (const nlohmann::json& argument : json.at("arguments")) {
    Package::Example& example = package.arguments.emplace_back();
    example.name = printable_line(argument.at("name").get<std::string>());
    for (const nlohmann::json& size : argument.at("shape")) example.shape.push_back(integer_of(size));
    if (example.shape.empty()) throw InputError("the argument {} has no batch axis", excerpt(example.name));
  }
  for (const auto& [name, id] : json.at("tokens").items()) {
    package.tokens[name] = std::max<int64_t>(integer_of(id), 0);
  }
  for (const nlohmann::json& name : json.at("non_persistent")) {
    package.non_persistent.insert(name.get<std::string>());
  }
  read_terms(json.at("training"), package.arguments, package.training);
  read_terms(json.at("evaluation"), package.arguments, package.evaluation);
}

void check_inputs(const Archive& archive, const Variant& variant, std::span<const StoredTensor> state) {
  std::set<std::pair<Graph::Input::Kind, std::string>> stored;
  for (const StoredTensor& tensor : state) stored.emplace(Graph::Input::Kind::state, tensor.name);
  for (const StoredTensor& tensor : variant.constants) {
    stored.emplace(Graph::Input::Kind::constant, tensor.name);
  }
  for (const Graph::Input& input : variant.graph.inputs) {
    if (input.kind == Graph::Input::Kind::argument || stored.contains({input.kind, input.name})) continue;
    archive.refuse(fmt::format("its graph takes {}, which it does not hold", excerpt(input.name)));
  }
  check_records(archive, variant.constants);
}

}  // namespace

Package Package::read(const Archive& archive) {
  Package package{.training = read_variant(archive, "")};
  package.state = read_index(archive, "data/weights/", "model_weights_config.json");
  if (!archive.has(kContract)) {
    throw InputError(
        "{} was written by torch.export.save, so it has only one of training and evaluation, and nothing has "
        "checked that it trains as the model does. Write it with {}.",
        archive.name(), kHowToExport);
  }
  package.evaluation = read_variant(archive, "extra/eval/");
  from_record(archive, kContract, [&](const nlohmann::json& json) { read_contract(json, package); });
  check_records(archive, package.state);
  check_inputs(archive, package.training, package.state);
  check_inputs(archive, package.evaluation, package.state);
  return package;
}

std::string without_parameters(const Archive& archive) {
  const Package package = Package::read(archive);
  std::set<std::string> records;
  for (const StoredTensor& tensor : package.state) {
    if (tensor.is_parameter) records.insert(tensor.record);
  }
  return archive.copy_without(records);
}

}  // namespace dtrain::pt2
