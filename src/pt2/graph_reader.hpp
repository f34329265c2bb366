#pragma once

#include <nlohmann/json.hpp>

#include "dtrain/pt2/graph.hpp"

namespace dtrain::pt2 {

/// Graphs may be nested this deep, by `with` blocks and `torch.cond`.
constexpr int kMaxNesting = 16;

/// Reads the graph of an exported program. Throws InputError, with the reason alone, or JSON's own errors.
Graph read_graph(const nlohmann::json& program);

Type type_of(const nlohmann::json& code);
/// Unlike JSON's own conversion, this refuses a number that is not a whole one within int64's range.
int64_t integer_of(const nlohmann::json& number);

}  // namespace dtrain::pt2
