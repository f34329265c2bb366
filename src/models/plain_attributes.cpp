#include "models/plain_attributes.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace dtrain::models {
namespace {

/// The items of a list or a tuple, or the keys and values of a dict.
std::vector<c10::IValue> items_of(const c10::IValue& container) {
  if (container.isList()) return container.toListRef().vec();
  if (container.isTuple()) return container.toTupleRef().elements().vec();
  std::vector<c10::IValue> items;
  for (const auto& entry : container.toGenericDict()) items.insert(items.end(), {entry.key(), entry.value()});
  return items;
}

bool have_same_elements(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_same(b) || !a.defined() || !b.defined()) return a.is_same(b);
  if (a.sizes() != b.sizes() || a.layout() != b.layout()) return false;
  if (a.layout() != at::kStrided || a.is_quantized()) return true;
  const double rounding = a.is_cpu() && b.is_cpu() ? 0 : 1e-4;
  const at::ScalarType type = a.is_complex() ? at::kComplexDouble : at::kDouble;
  return at::allclose(a.detach().cpu().to(type), b.detach().cpu().to(type), rounding, rounding,
                      /*equal_nan=*/true);
}

}  // namespace

PlainAttributes::PlainAttributes(const torch::jit::Module& module) {
  for (const at::Tensor& tensor : module.parameters()) registered_.insert(tensor.unsafeGetTensorImpl());
  for (const at::Tensor& tensor : module.buffers()) registered_.insert(tensor.unsafeGetTensorImpl());
  for (const auto& [path, part] : module.named_modules()) {
    const c10::ClassTypePtr type = part.type();
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const std::string& name = type->getAttributeName(slot);
      if (type->is_parameter(slot) || type->is_buffer(slot) || type->getAttribute(slot)->is_module() ||
          name == "training") {
        continue;
      }
      attributes_.push_back({.path = path.empty() ? name : fmt::format("{}.{}", path, name),
                             .owner = part._ivalue(),
                             .slot = slot,
                             .value = copy_of(part._ivalue()->getSlot(slot))});
    }
  }
}

std::vector<std::string> PlainAttributes::changed() const {
  std::vector<std::string> paths;
  for (const auto& [path, owner, slot, value] : attributes_) {
    if (!have_same_values(value, owner->getSlot(slot))) paths.push_back(path);
  }
  return paths;
}

void PlainAttributes::restore() const {
  for (const auto& [path, owner, slot, value] : attributes_) {
    if (!have_same_values(value, owner->getSlot(slot))) owner->setSlot(slot, copy_of(value));
  }
}

// NOLINTNEXTLINE(misc-no-recursion): once for each list, tuple or dict.
c10::IValue PlainAttributes::copy_of(const c10::IValue& value) const {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return !tensor.defined() || registered_.contains(tensor.unsafeGetTensorImpl()) ? tensor
                                                                                   : tensor.detach().clone();
  }
  if (value.isList()) {
    const c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, copy_of(list.get(i)));
    return list;
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto& entry : dict) entry.setValue(copy_of(entry.value()));
    return dict;
  }
  return value.isTuple() ? value.deepcopy() : value;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each list, tuple or dict.
bool have_same_values(const c10::IValue& a, const c10::IValue& b) {
  if (a.tagKind() != b.tagKind()) return false;
  if (a.isTensor()) return have_same_elements(a.toTensor(), b.toTensor());
  if (a.isDouble()) {
    return a.toDouble() == b.toDouble() || (std::isnan(a.toDouble()) && std::isnan(b.toDouble()));
  }
  // An instance of a user's class has no comparison.
  if (a.isObject()) return true;
  if (!a.isList() && !a.isTuple() && !a.isGenericDict()) return a == b;
  const std::vector<c10::IValue> first = items_of(a);
  const std::vector<c10::IValue> second = items_of(b);
  bool same = first.size() == second.size();
  for (size_t i = 0; same && i < first.size(); ++i) same = have_same_values(first[i], second[i]);
  return same;
}

}  // namespace dtrain::models
