#include "storage_report.hpp"

#include <fmt/format.h>

#include "dtrain/core/text.hpp"

namespace dtrain {
namespace {

using Kind = h5::Item::Kind;

std::string axes_text(const Json& axes) { return shape_text(axes.get<std::vector<int64_t>>()); }

}  // namespace

Json storage_json(const h5::Item& values) {
  return {{"type", values.type},   {"shape", values.shape},     {"layout", values.layout},
          {"chunk", values.chunk}, {"filters", values.filters}, {"bytes", values.stored_bytes}};
}

std::string storage_text(const Json& storage) {
  const auto filters = storage["filters"].get<std::vector<std::string>>();
  const std::string layout = storage["chunk"].empty() ? storage["layout"].get<std::string>()
                                                      : "chunks of " + axes_text(storage["chunk"]);
  return fmt::format("{} {}, {}{}, {}", storage["type"].get<std::string>(), axes_text(storage["shape"]),
                     layout, filters.empty() ? "" : ", " + join(filters, " + "),
                     bytes_text(storage["bytes"]));
}

Json tensor_json(const std::string& name, const FieldLayout& layout) {
  Json tensor = {{"type", is_real(layout.element) ? "float32" : "int64"}, {"shape", Json::array({"batch"})}};
  if (layout.ragged) {
    tensor["shape"].push_back("length");
    tensor["lengths"] = name + "_length";
  }
  for (const int64_t extent : layout.shape) tensor["shape"].push_back(extent);
  return tensor;
}

std::string tensor_text(const Json& tensor) {
  std::vector<std::string> axes;
  for (const Json& axis : tensor["shape"]) {
    axes.push_back(axis.is_string() ? axis.get<std::string>() : axis.dump());
  }
  std::string text = fmt::format("{} [{}]", tensor["type"].get<std::string>(), join(axes, ", "));
  if (!tensor.contains("lengths")) return text;
  return fmt::format("{}, padded, with {}: int64 [batch]", text, tensor["lengths"].get<std::string>());
}

std::string why_no_field(const Contents::Entry& entry, int64_t samples) {
  if (entry.values.kind == Kind::broken_link) return "it is a link to something that is missing";
  if (entry.values.kind != Kind::numbers) return "it does not hold plain numbers";
  if (!entry.samples) return "it has no axis to count samples";
  return fmt::format("it would have {}, not {}", counted(*entry.samples, "sample"), with_commas(samples));
}

Json left_out_json(const Contents::Entry& entry, const std::string& reason) {
  Json json = {{"reason", reason}};
  if (entry.values.kind != Kind::broken_link) json["storage"] = storage_json(entry.values);
  return json;
}

std::string left_out_text(const std::string& name, const Json& entry) {
  const std::string text = fmt::format("\n{}: not a field: {}\n", name, entry["reason"].get<std::string>());
  return entry.contains("storage") ? fmt::format("{}  stored as   {}\n", text, storage_text(entry["storage"]))
                                   : text;
}

}  // namespace dtrain
