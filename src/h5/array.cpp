#include "dtrain/h5/array.hpp"

#include "chunk_reader.hpp"
#include "description.hpp"
#include "dtrain/core/error.hpp"
#include "dtrain/core/units.hpp"
#include "number_format.hpp"

namespace dtrain::h5 {
namespace {

constexpr double kMaxElements = 1e15;

}  // namespace

Array::Array(Handle dataset, std::string name) : dataset_(std::move(dataset)), name_(std::move(name)) {
  const auto lock = lock_library();
  type_ = Handle(H5Dget_type(dataset_.get()));
  const auto element = element_of(type_.get());
  if (!element) {
    throw InputError(
        "{} does not hold plain numbers. Store numbers of one type; for samples of varying length, make "
        "it a group with `values` and `offsets`.",
        name_);
  }
  element_ = *element;
  const Handle properties(H5Dget_create_plist(dataset_.get()));
  const std::vector<Filter> filters = filters_of(properties.get());

  shape_ = shape_of(dataset_.get());
  double elements = 1;
  for (const hsize_t extent : shape_) elements *= static_cast<double>(std::max<hsize_t>(extent, 1));
  if (elements > kMaxElements) {
    throw InputError("{} claims the shape {}; it is damaged.", name_, shape_text(shape_));
  }

  const std::vector<int64_t> chunk = chunk_shape_of(properties.get());
  if (!filters.empty() && !chunk.empty() && !shape_.empty()) compressed_rows_ = std::min(chunk[0], shape_[0]);

  const auto format = NumberFormat::of(type_.get(), element_);
  if (!format) return;
  format_ = std::make_shared<const NumberFormat>(*format);
  chunk_reader_ = ChunkReader::of(dataset_.get(), name_);
  const bool as_in_memory = H5Pget_layout(properties.get()) == H5D_CONTIGUOUS &&
                            H5Pget_external_count(properties.get()) == 0 &&
                            H5Dget_storage_size(dataset_.get()) > 0 && format->is_as_in_memory();
  const haddr_t offset = as_in_memory ? H5Dget_offset(dataset_.get()) : HADDR_UNDEF;
  if (offset != HADDR_UNDEF) file_offset_ = static_cast<int64_t>(offset);
}

void Array::read_rows(Range rows, ElementType as, std::span<std::byte> out) const {
  if (out.empty()) return;
  if (shape_.empty() || rows.begin < 0 || rows.end > shape_[0]) {
    throw InputError(
        "{} has the shape {}, and so no rows {} to {}. The file is damaged; copy or write it again.", name_,
        shape_text(shape_), rows.begin, rows.end - 1);
  }
  check_output_size(rows.size() * product(std::span(shape_).subspan(1)), as, out);
  if (!format_ || as != element_) {
    const auto lock = lock_library();
    return read_by_library(rows, native_type(as), out);
  }
  const auto stored = out.first(out.size() / size_of(as) * format_->stored_size());
  if (chunk_reader_) {
    chunk_reader_->read(rows, stored);
  } else {
    read_by_library(rows, type_.get(), stored);
  }
  format_->convert_in_place(out);
}

void Array::read_all(ElementType as, std::span<std::byte> out) const {
  if (out.empty()) return;
  const auto lock = lock_library();
  const Handle space(H5Dget_space(dataset_.get()));
  check_output_size(H5Sget_select_npoints(space.get()), as, out);
  read(space.get(), space.get(), native_type(as), out);
}

void Array::check_output_size(int64_t elements, ElementType as, std::span<const std::byte> out) const {
  if (elements * size_of(as) != std::ssize(out)) {
    throw InputError("{} has the shape {}, which is not the one expected.", name_, shape_text(shape_));
  }
}

void Array::read_by_library(Range rows, int64_t type, std::span<std::byte> out) const {
  std::vector<hsize_t> start(shape_.size(), 0);
  std::vector<hsize_t> count(shape_.begin(), shape_.end());
  start.at(0) = rows.begin;
  count.at(0) = rows.size();
  const auto lock = lock_library();
  const Handle in_file(H5Dget_space(dataset_.get()));
  H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
  const Handle in_memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
  read(in_memory.get(), in_file.get(), type, out);
}

void Array::read(int64_t memory_space, int64_t file_space, int64_t type, std::span<std::byte> out) const {
  if (H5Dread(dataset_.get(), type, memory_space, file_space, H5P_DEFAULT, out.data()) < 0) {
    throw InputError("cannot read {}: {}. The file is damaged; copy or write it again.", name_, last_error());
  }
}

}  // namespace dtrain::h5
