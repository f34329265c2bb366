#include <fmt/format.h>

#include <algorithm>

#include "dtrain/convert/inspect.hpp"
#include "dtrain/core/arithmetic.hpp"
#include "dtrain/core/text.hpp"
#include "dtrain/core/units.hpp"

namespace dtrain::convert {
namespace {

constexpr size_t kClassesShown = 20;

std::string axes_text(const Json& axes) { return shape_text(axes.get<std::vector<int64_t>>()); }

std::string storage_text(const Json& storage) {
  const auto filters = storage["filters"].get<std::vector<std::string>>();
  const std::string layout = storage["chunk"].empty() ? storage["layout"].get<std::string>()
                                                      : "chunks of " + axes_text(storage["chunk"]);
  return fmt::format("{} {}, {}{}{}", storage["type"].get<std::string>(), axes_text(storage["shape"]), layout,
                     filters.empty() ? "" : ", " + join(filters, " + "),
                     storage["bytes"].is_null() ? "" : ", " + bytes_text(storage["bytes"]));
}

std::string tensor_text(const Json& tensor) {
  std::vector<std::string> axes;
  for (const Json& axis : tensor["shape"]) {
    axes.push_back(axis.is_string() ? axis.get<std::string>() : axis.dump());
  }
  std::string text = fmt::format("{} [{}]", tensor["type"].get<std::string>(), join(axes, ", "));
  if (!tensor.contains("lengths")) return text;
  return fmt::format("{}, padded, with {}: int64 [batch]", text,
                     printable_line(tensor["lengths"].get<std::string>()));
}

std::string histogram_text(const Json& bars) {
  constexpr int64_t kLongestBar = 40;
  int64_t most = 1;
  for (const Json& bar : bars) most = std::max<int64_t>(most, bar["samples"]);
  std::string text;
  for (const Json& bar : bars) {
    const int64_t samples = bar["samples"];
    text += fmt::format("    up to {:>9} {:>11}  {}\n", with_commas(bar["max"]), with_commas(samples),
                        std::string(ceil_div(kLongestBar * samples, most), '#'));
  }
  return bars.size() > 1 ? text : "";
}

std::string field_text(const std::string& name, const Json& field) {
  const auto shape = field["shape"].get<std::vector<int64_t>>();
  std::string text =
      fmt::format("\n{}: {}{}{}\n", printable_line(name), field["ragged"].get<bool>() ? "ragged " : "",
                  field["type"].get<std::string>(), shape.empty() ? "" : " " + shape_text(shape));
  text += fmt::format("  stored as   {}\n  your model  {}\n", storage_text(field["storage"]),
                      tensor_text(field["tensor"]));
  if (field.contains("length")) {
    const Json& length = field["length"];
    text += fmt::format("  length      {} to {}, mean {:.1f}\n", length["min"].get<int64_t>(),
                        length["max"].get<int64_t>(), length["mean"].get<double>());
    text += histogram_text(length["histogram"]);
  }
  if (field.contains("units")) {
    text += fmt::format("  units       {}\n", printable_line(field["units"].get<std::string>()));
  }
  if (field.contains("columns")) {
    text += fmt::format("  columns     {}\n",
                        printable_line(join_abbreviated(field["columns"].get<std::vector<std::string>>())));
  }
  if (field.contains("features")) {
    text += fmt::format("  audio       {:.3f} hours at {} Hz, {}in {}\n", field["hours"].get<double>(),
                        with_commas(field["features"]["sample_rate"]),
                        field["store"] == "audio" ? "kept as FLAC and read " : "",
                        pluralize(field["features"]["mel_bins"], "mel bin"));
  }
  if (field.contains("vocabulary")) {
    text += fmt::format("  vocabulary  {} ({})\n", pluralize(field["vocabulary"]["size"], "token"),
                        field["vocabulary"]["kind"].get<std::string>());
  }
  const Json classes = field.value("classes", Json::array());
  for (size_t id = 0; id < std::min(classes.size(), kClassesShown); ++id) {
    text += fmt::format("  class {:<5} {:>9}  {}\n", id, with_commas(classes[id]["samples"]),
                        printable_line(classes[id]["name"].get<std::string>()));
  }
  if (classes.size() > kClassesShown) {
    text += fmt::format("  and {} more classes\n", classes.size() - kClassesShown);
  }
  return text + fmt::format("  first       {}\n", excerpt(field["first"].get<std::string>()));
}

}  // namespace

std::string inspection_text(const Json& inspection) {
  std::string text =
      fmt::format("{}: {} in {}, {:.1f} MB, {}\n", inspection["path"].get<std::string>(),
                  pluralize(inspection["samples"], "sample"), pluralize(inspection["shards"], "shard"),
                  inspection["bytes"].get<double>() / 1e6,
                  inspection["mixed"].get<bool>() ? "mixed" : "not known to be mixed");
  for (const auto& [name, field] : inspection["fields"].items()) text += field_text(name, field);
  for (const auto& [name, entry] : inspection["others"].items()) {
    text += fmt::format("\n{}: not a field: {}\n", printable_line(name),
                        printable_line(entry["reason"].get<std::string>()));
    if (entry.contains("storage")) text += fmt::format("  stored as   {}\n", storage_text(entry["storage"]));
  }
  if (inspection["ambiguous"].get<bool>()) {
    text +=
        "\nJust as many HDF5 datasets have a different number of samples. To train, name the fields that you "
        "mean.\n";
  }
  return text;
}

}  // namespace dtrain::convert
