// Finds a TorchScript model's non-persistent buffers in the Python source that it was scripted from.
#include <torch/csrc/jit/api/module.h>

#include <map>

#include "dtrain/core/error.hpp"
#include "dtrain/io/files.hpp"
#include "dtrain/models/scripted.hpp"

namespace dtrain::models {
namespace {

constexpr uintmax_t kMaxSourceBytes = 4 << 20;

std::set<std::string> source_files_of(const torch::jit::Module& module) {
  std::set<std::string> files;
  for (const torch::jit::Method& method : module.get_methods()) {
    for (const torch::jit::Node* node : method.graph()->nodes()) {
      const torch::jit::SourceRange range = node->sourceRange();
      const auto origin = range.source() ? range.findSourceRangeThatGenerated() : std::nullopt;
      if (origin && origin->source()) files.insert(origin->source()->filename().value_or(""));
    }
  }
  return files;
}

/// Returns "" unless the path names a Python file that can be read.
std::string read_python_source(const fs::path& path) {
  std::string text;
  catch_exception([&] {
    if (path.extension() == ".py" && fs::file_size(path) <= kMaxSourceBytes) text = io::read_file(path);
  });
  return text;
}

std::string_view class_body(std::string_view source, const std::string& name) {
  const size_t begin = source.find("class " + name + "(");
  if (begin == std::string_view::npos) return "";
  return source.substr(begin, source.find("\nclass ", begin) - begin);
}

/// Returns, for the calls in `source` that register a buffer of this name, whether they make it persistent.
std::set<bool> persistence_in(std::string_view source, const std::string& name) {
  std::string text(source);
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  std::ranges::replace(text, '\'', '"');
  std::set<bool> found;
  for (const std::string& call :
       {"register_buffer(\"" + name + "\",", "register_buffer(name=\"" + name + "\",",
        "." + name + "=nn.Buffer(", "." + name + "=torch.nn.Buffer("}) {
    for (size_t at = text.find(call); at != std::string::npos; at = text.find(call, at + 1)) {
      size_t end = at + call.size();
      for (int open = 1; open > 0 && end < text.size(); ++end) {
        open += (text[end] == '(' ? 1 : 0) - (text[end] == ')' ? 1 : 0);
      }
      const std::string_view arguments = std::string_view(text).substr(at, end - at);
      found.insert(arguments.find("persistent=False") == std::string_view::npos &&
                   !arguments.ends_with(",False)"));
    }
  }
  return found;
}

/// `sources` has the text of each Python file, by its path.
bool is_non_persistent(const torch::jit::Module& part, const std::string& buffer,
                       const std::map<std::string, std::string>& sources) {
  const std::string class_name = part.type()->name().value_or(c10::QualifiedName()).name();
  std::set<bool> persistent;
  for (const auto& [file, source] : sources) {
    persistent.merge(persistence_in(class_body(source, class_name), buffer));
  }
  // A base class may have registered the buffer.
  for (const std::string& file : persistent.empty() ? source_files_of(part) : std::set<std::string>()) {
    persistent.merge(persistence_in(sources.at(file), buffer));
  }
  return persistent == std::set{false};
}

}  // namespace

std::set<std::string> ScriptedModule::non_persistent_buffers() const {
  std::map<std::string, std::string> sources;
  for (const torch::jit::Module& part : module_->modules()) {
    for (const std::string& file : source_files_of(part)) {
      if (!sources.contains(file)) sources[file] = read_python_source(file);
    }
  }
  std::set<std::string> names;
  for (const auto& [path, part] : module_->named_modules()) {
    for (const auto& [name, buffer] : part.named_buffers(/*recurse=*/false)) {
      if (is_non_persistent(part, name, sources)) {
        names.insert(path.empty() ? name : fmt::format("{}.{}", path, name));
      }
    }
  }
  return names;
}

}  // namespace dtrain::models
