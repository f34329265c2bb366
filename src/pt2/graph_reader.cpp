#include "pt2/graph_reader.hpp"

#include <cmath>
#include <map>
#include <span>

#include "dtrain/core/error.hpp"
#include "dtrain/core/text.hpp"

namespace dtrain::pt2 {
namespace {

using JsonNode = nlohmann::json;
/// The values of one graph, by their names.
using Scope = std::map<std::string, Item>;

/// The file writes each of its unions as an object with one key.
std::pair<std::string, const JsonNode&> choice_of(const JsonNode& either) {
  if (!either.is_object() || either.size() != 1) throw InputError("an argument has no single kind");
  return {either.begin().key(), either.front()};
}

const JsonNode::array_t& list_of(const JsonNode& value) { return value.get_ref<const JsonNode::array_t&>(); }

double real_of(const JsonNode& value) {
  if (!value.is_string()) return value.get<double>();
  if (value == "NaN") return NAN;
  return value.get<std::string>().starts_with('-') ? -HUGE_VAL : HUGE_VAL;
}

/// Returns an argument's items, each as its kind without "as_" and its contents. Symbolic and optional items
/// are resolved to a "name" or to a literal.
std::vector<std::pair<std::string, const JsonNode*>> items_of(const JsonNode& argument, bool& is_list) {
  const auto [key, contents] = choice_of(argument);
  std::string kind = key.substr(std::min<size_t>(3, key.size()));
  is_list = contents.is_array() && kind.ends_with('s');
  if (is_list) kind.pop_back();
  std::vector<std::pair<std::string, const JsonNode*>> items;
  for (const JsonNode& item : is_list ? std::span(list_of(contents)) : std::span(&contents, 1)) {
    auto& [own_kind, value] = items.emplace_back(kind, &item);
    if (kind.starts_with("sym_") || kind == "optional_tensor") {
      const auto [inner_key, inner] = choice_of(item);
      own_kind = inner_key.substr(std::min<size_t>(3, inner_key.size()));
      value = &inner;
    }
    if (own_kind == "tensor") items.back() = {"name", &value->at("name")};
  }
  return items;
}

Item item_of(const std::string& kind, const JsonNode& value, const Scope& scope) {
  constexpr int64_t kStrided = 7;
  if (kind == "name") {
    const auto found = scope.find(value.get<std::string>());
    if (found == scope.end()) {
      throw InputError("it uses {} before that has a value", excerpt(value.get<std::string>()));
    }
    return found->second;
  }
  if (kind == "none") return {};
  if (kind == "bool") return value.get<bool>();
  if (kind == "int") return integer_of(value);
  if (kind == "float") return real_of(value);
  if (kind == "complex") {
    return Complex{.real = real_of(value.at("real")), .imaginary = real_of(value.at("imag"))};
  }
  if (kind == "string") return value.get<std::string>();
  if (kind == "scalar_type") return type_of(value);
  if (kind == "device") return OwnDevice();
  if (kind == "layout" && value == kStrided) return StridedLayout();
  if (kind == "memory_format" && integer_of(value) >= 1 && integer_of(value) <= 4) {
    return static_cast<MemoryFormat>(integer_of(value));
  }
  throw InputError("it has an argument of the kind {}, which dtrain cannot run", excerpt(kind));
}

Argument argument_of(const JsonNode& argument, const Scope& scope) {
  Argument read;
  for (const auto& [kind, value] : items_of(argument, read.is_list)) {
    read.items.push_back(item_of(kind, *value, scope));
  }
  return read;
}

/// Returns the names that a list of inputs or outputs defines, with "" for an item that has none.
std::vector<std::string> names_in(const JsonNode& arguments) {
  std::vector<std::string> names;
  for (const JsonNode& argument : list_of(arguments)) {
    bool is_list = false;
    for (const auto& [kind, value] : items_of(argument, is_list)) {
      names.push_back(kind == "name" ? value->get<std::string>() : "");
    }
  }
  return names;
}

std::vector<std::string> modules_of(const JsonNode& metadata) {
  const std::string stack = metadata.value("nn_module_stack", "");
  std::vector<std::string> modules;
  for (const std::string_view entry : split(stack, ";")) {
    const std::vector<std::string_view> parts = split(entry, ",");
    if (parts.size() >= 3) modules.emplace_back(parts[1]);
  }
  return modules;
}

std::optional<int64_t> width_of_first_output(const JsonNode& graph) {
  const std::vector<std::string> names = names_in(graph.at("outputs"));
  if (names.empty() || !graph.at("tensor_values").contains(names.front())) return std::nullopt;
  const JsonNode::array_t& sizes = list_of(graph["tensor_values"][names.front()].at("sizes"));
  if (sizes.empty() || !sizes.back().contains("as_int")) return std::nullopt;
  return integer_of(sizes.back()["as_int"]);
}

class GraphReader {
 public:
  explicit GraphReader(const JsonNode& program) {
    const JsonNode& module = program.at("graph_module");
    const JsonNode& graph = module.at("graph");
    std::vector<Item> inputs;
    for (const JsonNode& spec : list_of(module.at("signature").at("input_specs"))) {
      graph_.inputs.push_back(input_of(spec, graph));
      inputs.emplace_back(InSlot{graph_.inputs.back().slot});
    }
    for (const JsonNode& spec : list_of(module.at("signature").at("output_specs"))) {
      if (choice_of(spec).first != "user_output") throw InputError("it was decomposed after its export");
    }
    for (const Item& output : read_nodes(graph, inputs, {}, 0)) {
      if (!std::holds_alternative<InSlot>(output)) {
        throw InputError("it returns something other than tensors");
      }
      graph_.outputs.push_back(std::get<InSlot>(output).slot);
    }
    graph_.output_width = width_of_first_output(graph);
    // The symbols of sizes that depend on values begin with "u".
    for (const auto& range : program.at("range_constraints").items()) {
      graph_.reads_values |= range.key().starts_with('u');
    }
  }

  Graph take() { return std::move(graph_); }

 private:
  Graph::Input input_of(const JsonNode& spec, const JsonNode& graph) {
    using Kind = Graph::Input::Kind;
    const auto [kind, contents] = choice_of(spec);
    const Slot slot = graph_.slots++;
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      return {.kind = kind == "tensor_constant" ? Kind::constant : Kind::state,
              .name = contents.at(kind + "_name").get<std::string>(),
              .slot = slot};
    }
    if (kind != "user_input") {
      throw InputError("it has an input of the kind {}, which dtrain cannot give", excerpt(kind));
    }
    const auto name = contents.at("arg").at("as_tensor").at("name").get<std::string>();
    return {.name = name, .slot = slot, .type = type_of(graph.at("tensor_values").at(name).at("dtype"))};
  }

  Item add_node(Node node) {
    node.outputs = {graph_.slots++};
    return InSlot{graph_.nodes.emplace_back(std::move(node)).outputs.front()};
  }

  // NOLINTBEGIN(misc-no-recursion): once for each nested graph, and those are limited.
  std::vector<Item> read_nodes(const JsonNode& graph, std::span<const Item> inputs, const Mode& mode,
                               int depth) {
    if (depth > kMaxNesting) throw InputError("its graphs are nested more than {} deep", kMaxNesting);
    Scope scope;
    const auto define = [&](const JsonNode& arguments, std::span<const Item> items) {
      const std::vector<std::string> names = names_in(arguments);
      if (std::ranges::all_of(names, &std::string::empty) && items.empty()) return;
      if (names.size() != items.size()) {
        throw InputError("a graph has {} values for {} names", items.size(), names.size());
      }
      for (size_t i = 0; i < names.size(); ++i) scope[names[i]] = items[i];
    };
    define(graph.at("inputs"), inputs);
    for (const JsonNode& node : list_of(graph.at("nodes"))) {
      define(node.at("outputs"), read_node(node, scope, mode, depth));
    }
    std::vector<Item> outputs;
    for (const JsonNode& output : list_of(graph.at("outputs"))) {
      std::ranges::move(argument_of(output, scope).items, std::back_inserter(outputs));
    }
    return outputs;
  }

  std::vector<Item> read_node(const JsonNode& source, const Scope& scope, const Mode& mode, int depth) {
    const JsonNode& metadata = source.at("metadata");
    Node node{.target = source.at("target").get<std::string>(),
              .mode = mode,
              .line = printable_line(metadata.value("stack_trace", "")),
              .modules = modules_of(metadata)};
    std::vector<const JsonNode*> graphs;
    for (const JsonNode& input : list_of(source.at("inputs"))) {
      if (input.at("arg").contains("as_graph")) {
        graphs.push_back(&input["arg"]["as_graph"].at("graph"));
      } else {
        node.arguments.push_back(argument_of(input.at("arg"), scope));
        node.arguments.back().name = input.at("name").get<std::string>();
      }
    }
    if (!graphs.empty()) return read_nested(node, graphs, depth + 1);
    std::vector<Item> results;
    for (const std::string& name : names_in(source.at("outputs"))) {
      node.outputs.push_back(name.empty() ? kNoSlot : graph_.slots++);
      results.push_back(name.empty() ? Item() : InSlot{node.outputs.back()});
    }
    graph_.nodes.push_back(std::move(node));
    return results;
  }

  std::vector<Item> read_nested(const Node& node, std::span<const JsonNode* const> graphs, int depth) {
    std::vector<Item> items;
    for (const Argument& argument : node.arguments) {
      std::ranges::copy(argument.items, std::back_inserter(items));
    }
    const auto is = [&](std::string_view name, size_t graph_count, size_t settings) {
      return node.target == fmt::format("torch.ops.higher_order.{}", name) && graphs.size() == graph_count &&
             items.size() >= settings;
    };
    const auto is_true = [](const Item& item) {
      return std::holds_alternative<bool>(item) && std::get<bool>(item);
    };
    Mode mode = node.mode;
    if (is("wrap_with_set_grad_enabled", 1, 1)) {
      mode.no_grad = !is_true(items[0]);
      return read_nodes(*graphs[0], std::span(items).subspan(1), mode, depth);
    }
    if (is("wrap_with_autocast", 1, 4)) {
      // The settings are the device's type, the element type, whether autocast is on, and whether it caches.
      const auto* type = std::get_if<Type>(&items[1]);
      mode.autocast = is_true(items[2]) && type != nullptr ? *type : Type::float32;
      return read_nodes(*graphs[0], std::span(items).subspan(4), mode, depth);
    }
    if (is("cond", 2, 1)) return read_branches(node, graphs, items, depth);
    throw InputError("it uses the operator {}, which dtrain cannot run", excerpt(node.target));
  }

  /// `items` are the predicate, and then the inputs of both branches.
  std::vector<Item> read_branches(const Node& node, std::span<const JsonNode* const> graphs,
                                  std::span<const Item> items, int depth) {
    const auto add = [&](std::string_view target, const Item& first, const Item& second) {
      Node added = node;
      added.target = target;
      added.arguments = {{.items = {first}}, {.items = {second}}};
      return add_node(std::move(added));
    };
    std::vector<std::vector<Item>> results;
    for (const bool truth : {true, false}) {
      Mode mode = node.mode;
      mode.condition = std::get<InSlot>(add(kTakesBranch, items[0], truth)).slot;
      results.push_back(read_nodes(*graphs[truth ? 0 : 1], items.subspan(1), mode, depth));
      // A branch may return a value from outside, which would be there even if the branch were not taken.
      for (Item& result : results.back()) {
        result = add(kEitherBranch, result, {});
        graph_.nodes.back().mode = mode;
      }
    }
    if (results[0].size() != results[1].size()) throw InputError("the branches of its cond differ");
    for (size_t i = 0; i < results[0].size(); ++i) {
      results[0][i] = add(kEitherBranch, results[0][i], results[1][i]);
    }
    return results[0];
  }
  // NOLINTEND(misc-no-recursion)

  Graph graph_;
};

}  // namespace

int64_t integer_of(const nlohmann::json& number) {
  if (number.is_boolean()) return number.get<bool>() ? 1 : 0;
  if (!number.is_number_integer() || (number.is_number_unsigned() && number.get<uint64_t>() > INT64_MAX)) {
    throw InputError("it has something else where a whole number belongs");
  }
  return number.get<int64_t>();
}

Type type_of(const nlohmann::json& code) {
  const int64_t number = integer_of(code);
  if (number >= 1 && number <= static_cast<int64_t>(Type::bfloat16)) return static_cast<Type>(number);
  throw InputError("it has the element type {}, which dtrain cannot run", number);
}

Graph read_graph(const nlohmann::json& program) { return GraphReader(program).take(); }

}  // namespace dtrain::pt2
