#include "pt2.hpp"

#include <zip.h>

#include <cstdlib>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/io/files.hpp"
#include "dtrain/pt2/package.hpp"

namespace dtrain {
namespace {

constexpr const char* kFile = "model.pt2";

/// The parts are the graph, the index of weights, the index of constants and the contract.
void write_archive(std::vector<std::string_view> parts) {
  parts.resize(4, "");
  const std::map<std::string, std::string_view> records = {
      {"models/model.json", parts[0]},
      {"extra/eval/models/model.json", parts[0]},
      {"data/weights/model_weights_config.json", parts[1]},
      {"data/constants/model_constants_config.json", parts[2]},
      {"extra/eval/data/constants/model_constants_config.json", parts[2]},
      {"extra/dtrain.json", parts[3]},
      {"data/weights/w", "8 bytes."}};
  zip_t* zip = zip_open(kFile, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : records) {
    const int64_t index = zip_file_add(zip, ("model/" + name).c_str(),
                                       zip_source_buffer(zip, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(zip, index, ZIP_CM_STORE, 0);
  }
  zip_close(zip);
}

/// The interpreter indexes by slot without checks, so each must be in range, and written before it is read.
void require_sound_slots(const pt2::Graph& graph) {
  std::vector<bool> written(graph.slots);
  const auto require_written = [&](pt2::Slot slot) {
    if (!written.at(slot)) std::abort();
  };
  for (const pt2::Graph::Input& input : graph.inputs) written.at(input.slot) = true;
  for (const pt2::Node& node : graph.nodes) {
    if (node.mode.condition != pt2::kNoSlot) require_written(node.mode.condition);
    for (const pt2::Argument& argument : node.arguments) {
      if (!argument.is_list && argument.items.size() != 1) std::abort();
      for (const pt2::Item& item : argument.items) {
        if (const auto* value = std::get_if<pt2::InSlot>(&item)) require_written(value->slot);
      }
    }
    for (const pt2::Slot slot : node.outputs) {
      if (slot != pt2::kNoSlot) written.at(slot) = true;
    }
  }
  std::ranges::for_each(graph.outputs, require_written);
}

}  // namespace

void fuzz_pt2(std::string_view input) {
  if (input.starts_with("PK")) {
    io::File(kFile, io::File::Mode::replace).write(input);
  } else {
    write_archive(split(input, "\f"));
  }
  try {
    const std::unique_ptr<pt2::Archive> archive = pt2::Archive::open(kFile);
    if (!archive) return;
    const pt2::Package package = pt2::Package::read(*archive);
    require_sound_slots(package.training.graph);
    std::vector<std::vector<int64_t>> shapes;
    shapes.reserve(package.arguments.size());
    for (const pt2::Package::Example& argument : package.arguments) shapes.push_back(argument.shape);
    for (const pt2::Condition& condition : package.training.conditions) std::ignore = condition.holds(shapes);
    const std::string kept = pt2::without_parameters(*archive);
    pt2::Package::read(*pt2::Archive::in_memory(kept, kFile));
  } catch (const InputError&) {
    return;
  }
}

}  // namespace dtrain
