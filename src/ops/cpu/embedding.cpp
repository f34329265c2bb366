
#include "support.hpp"

namespace dtrain::ops::cpu {
namespace {

/// An embedding whose backward pass touches only the rows that were looked up. ATen's fills a whole table.
struct Embedding : torch::autograd::Function<Embedding> {
  static at::Tensor forward(Context* context, const at::Tensor& table, const at::Tensor& ids,
                            int64_t padding_id) {
    context->save_for_backward({ids});
    // Backward reads none of the table's values, so they may change. Only a parameter's `grad` is of use to
    // it.
    context->saved_data["parameter"] = table.is_leaf() ? table : at::Tensor();
    context->saved_data["rows"] = table.size(0);
    context->saved_data["padding_id"] = padding_id;
    std::vector<int64_t> shape = ids.sizes().vec();
    shape.push_back(table.size(1));
    // Autograd forbids writing in place to a view that is returned from here, so the result must not be one.
    const at::Tensor y = at::empty(shape, table.options());
    at::Tensor rows = y.view({-1, table.size(1)});
    at::index_select_out(rows, table, 0, ids.flatten());
    return y;
  }

  static Gradients backward(Context* context, const Gradients& grad_outputs) {
    const at::Tensor saved_ids = context->get_saved_variables()[0];
    const at::Tensor grad = grad_outputs[0].contiguous();
    const std::span ids(saved_ids.const_data_ptr<int64_t>(), saved_ids.numel());
    const int64_t padding_id = context->saved_data["padding_id"].toInt();
    const int64_t width = grad.size(-1);
    const at::Tensor in_place = gradient_buffer(context->saved_data["parameter"].toTensor());
    const at::Tensor dtable =
        in_place.defined() ? in_place : grad.new_zeros({context->saved_data["rows"].toInt(), width});
    for_vector_ranges(width, threads_for(grad.numel()), [&](Range columns) {
      const float* row = floats(grad) + columns.begin;
      float* sums = floats(dtable) + columns.begin;
      for (const int64_t id : ids) {
        if (id != padding_id) kernel_set().add(columns.size(), row, sums + (id * width));
        row += width;
      }
    });
    return {in_place.defined() ? at::Tensor() : dtable, {}, {}};
  }
};

}  // namespace

std::optional<at::Tensor> embedding(const at::Tensor& table, const at::Tensor& ids, int64_t padding_id) {
  if (!kernels_support(table) || table.dim() != 2 || !table.is_contiguous() || !table.requires_grad() ||
      !ids.is_cpu() || ids.scalar_type() != at::kLong || ids.numel() == 0) {
    return std::nullopt;
  }
  return Embedding::apply(table, ids.contiguous(), padding_id);
}

}  // namespace dtrain::ops::cpu
