#include "torchvision_edits.hpp"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <set>

namespace dtrain::tasks {
namespace {

namespace jit = torch::jit;

// NOLINTNEXTLINE(misc-no-recursion): once for each list, tuple or dictionary.
c10::IValue widened_to_fp32(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
  }
  if (value.isTuple()) {
    std::vector<c10::IValue> items = value.toTupleRef().elements().vec();
    for (c10::IValue& item : items) item = widened_to_fp32(item);
    return c10::ivalue::Tuple::createNamed(std::move(items), value.toTupleRef().type());
  }
  if (value.isList()) {
    const c10::impl::GenericList items = value.toList().copy();
    for (size_t i = 0; i < items.size(); ++i) items.set(i, widened_to_fp32(items.get(i)));
    return items;
  }
  if (!value.isGenericDict()) return value;
  const c10::impl::GenericDict items = value.toGenericDict().copy();
  for (const auto& entry : items) entry.setValue(widened_to_fp32(entry.value()));
  return items;
}

/// Makes a node that casts all 16-bit tensors in `value` to fp32. The caller inserts it.
jit::Node* widening_node(jit::Value* value) {
  static const jit::RegisterOperators kOperator({jit::Operator(
      "dtrain::in_fp32(t value) -> t",
      [](jit::Stack& stack) { stack.back() = widened_to_fp32(stack.back()); },
      c10::AliasAnalysisKind::CONSERVATIVE)});
  jit::Node* node = value->owningGraph()->create(c10::Symbol::fromQualString("dtrain::in_fp32"), {value});
  node->output()->setType(value->type());
  return node;
}

/// The nodes of one kind in the methods of a model's modules. Modules of one type share their methods.
std::vector<jit::Node*> nodes_in_methods(const jit::Module& model, c10::Symbol kind) {
  std::set<const jit::Function*> seen;
  std::vector<jit::Block*> blocks;
  for (const jit::Module& part : model.modules()) {
    for (jit::Function* method : part.type()->methods()) {
      if (!method->isGraphFunction() || !seen.insert(method).second) continue;
      method->ensure_defined();
      blocks.push_back(jit::toGraphFunction(*method).graph()->block());
    }
  }
  std::vector<jit::Node*> found;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (jit::Node* node : blocks[i]->nodes()) {
      if (node->kind() == kind) found.push_back(node);
      blocks.insert(blocks.end(), node->blocks().begin(), node->blocks().end());
    }
  }
  return found;
}

/// For a node that calls `self.NAME(...)`, returns NAME, and otherwise "".
std::string called_attribute(const jit::Node& call) {
  const jit::Node& source = *call.input(0)->node();
  const bool is_forward = source.kind() == c10::prim::GetAttr && call.s(c10::attr::name) == "forward";
  return is_forward ? source.s(c10::attr::name) : "";
}

bool is_of_torchvision(const c10::QualifiedName& name) {
  return name.qualifiedName().starts_with("__torch__.torchvision.models.detection.");
}

}  // namespace

bool keep_boxes_in_fp32(const jit::Module& model) {
  std::set<std::string> called;
  for (jit::Node* call : nodes_in_methods(model, c10::prim::CallMethod)) {
    const std::string& name = *called.insert(called_attribute(*call)).first;
    if (name == "head" || name == "box_predictor" || name == "mask_predictor") {
      jit::Node* cast = widening_node(call->output())->insertAfter(call);
      call->output()->replaceAllUsesAfterNodeWith(cast, cast->output());
    }
    // Anchors take their dtype from the features.
    for (size_t i = 1; name == "anchor_generator" && i < call->inputs().size(); ++i) {
      call->replaceInput(i, widening_node(call->input(i))->insertBefore(call)->output());
    }
  }
  return called.contains("anchor_generator") && called.contains("head") &&
         called.contains("roi_heads") == called.contains("box_predictor");
}

bool leave_masks_in_boxes(const jit::Module& model) {
  // A model of the user's own class may go on to use the pasted masks.
  const std::optional<c10::QualifiedName>& type = model.type()->name();
  if (!type || !is_of_torchvision(*type)) return false;
  std::vector<jit::Node*> calls = nodes_in_methods(model, c10::prim::CallFunction);
  std::erase_if(calls, [](const jit::Node* call) {
    const c10::QualifiedName& name =
        call->input(0)->type()->expectRef<c10::FunctionType>().function()->qualname();
    return !is_of_torchvision(name) || name.name() != "paste_masks_in_image";
  });
  if (calls.size() != 1) return false;
  const jit::use_list& uses = calls[0]->output()->uses();
  if (uses.size() != 1 || uses[0].user->kind() != c10::aten::_set_item) return false;
  calls[0]->output()->replaceAllUsesWith(calls[0]->input(1));
  calls[0]->destroy();
  return true;
}

bool stop_resizing_in_training(const jit::Module& model) {
  for (jit::Module part : model.modules()) {
    if (!part.hasattr("_skip_resize")) continue;
    if (part.hasattr("fixed_size") && !part.attr("fixed_size").isNone()) return false;
    part.setattr("_skip_resize", true);
  }
  return true;
}

}  // namespace dtrain::tasks
