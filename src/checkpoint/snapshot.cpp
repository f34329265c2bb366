#include "dtrain/checkpoint/snapshot.hpp"

#include <ATen/ATen.h>

#include "dtrain/core/checksum.hpp"
#include "dtrain/device/streams.hpp"
#include "dtrain/h5/file.hpp"

namespace dtrain::checkpoint {
namespace {

int64_t bytes_in(const device::StateTensor& tensor) { return static_cast<int64_t>(tensor.whole.nbytes()); }

/// Gives a tensor that all ranks have to the ranks whose turn it is. Each rank's turn lasts `each` bytes, and
/// `before` bytes have been given out.
device::StateTensor with_owners(device::StateTensor tensor, int64_t before, int64_t each, int rank) {
  // A cut at a multiple of this many elements falls between two pages of the file.
  constexpr int64_t kGrain = 1 << 14;
  const int64_t size = tensor.whole.numel();
  const auto width = static_cast<int64_t>(tensor.whole.itemsize());
  const bool is_dense = tensor.whole.is_non_overlapping_and_dense();
  for (int64_t begin = 0; begin < size; begin = tensor.owners.back().range.end) {
    const int64_t owner = (before + (begin * width)) / each;
    const int64_t turn_ends = round_up(ceil_div(((owner + 1) * each) - before, width), kGrain);
    const Range range{.begin = begin, .end = tensor.whole.is_contiguous() ? std::min(size, turn_ends) : size};
    tensor.owners.push_back({.rank = static_cast<int>(owner), .range = range});
    if (owner != rank) continue;
    tensor.pieces.push_back(is_dense ? part_of(tensor.whole.as_strided({size}, {1}), range) : tensor.whole);
  }
  // A tensor with gaps, such as an expanded buffer, is copied in the file's order.
  if (!is_dense) tensor.whole = at::empty(tensor.whole.sizes(), tensor.whole.options().device(at::kMeta));
  return tensor;
}

void write_header(h5::Writer& writer, const CheckpointHeader& header, nlohmann::json& checksums) {
  writer.write_attribute("format_version", kCheckpointFormatVersion);
  writer.write_attribute("step", header.step);
  const auto text = [&](const char* name, const std::string& contents) {
    checksums[name] = checksum(std::as_bytes(std::span(contents)));
    writer.write_text(name, contents);
  };
  text("config", header.config);
  text("data", to_json_line(header.data));
  text("progress", to_json_line(header.progress));
  if (!header.script) return;
  const std::span<const std::byte> bytes = std::as_bytes(std::span(*header.script));
  checksums["script"] = checksum(bytes);
  writer.write_array("script", ElementType::uint8, std::vector{std::ssize(bytes)}, bytes);
}

}  // namespace

/// One rank's part in filling the datasets of a file that rank 0 has laid out.
class Snapshot::Writing {
 public:
  Writing(const device::StateDict& tensors, std::vector<int64_t> offsets, int64_t page,
          const mpi::Group& group)
      : tensors_(tensors),
        offsets_(std::move(offsets)),
        page_(page),
        group_(group),
        checksums_(tensors.size()) {}

  /// Returns each tensor's checksum. Collective.
  std::vector<int64_t> fill(const fs::path& file, const ProgressCallback& on_progress) {
    std::error_code unseen;
    only_root_writes_ = group_.first_rank_where(!group_.is_root() && !fs::exists(file, unseen)).has_value();
    if (group_.is_root() || !only_root_writes_) {
      unless_failed([&] { file_.emplace(file, on_progress, io::File::Mode::overwrite); });
    }
    // The exchanges come first, so that no rank waits for another's long write.
    for (const bool exchanging : {true, false}) {
      for (size_t i = 0; i < tensors_.size(); ++i) {
        for (const RankRange& target : targets_of(tensors_[i])) move(i, target, exchanging);
      }
    }
    unless_failed([&] {
      if (file_) file_->sync();
    });
    group_.share_failure(failure_);
    group_.all_reduce_xor(checksums_);
    return checksums_;
  }

 private:
  /// Says which rank writes which of a tensor's elements. A page goes to the owner of its first element. A
  /// tensor whose order in memory is not the file's goes to its first owner whole.
  [[nodiscard]] std::vector<RankRange> targets_of(const device::StateTensor& tensor) const {
    const Range all{.end = tensor.whole.numel()};
    const int64_t per_page = std::max<int64_t>(page_ / size_of(element_of(tensor.whole)), 1);
    std::vector<RankRange> targets;
    for (const auto& [rank, range] : tensor.owners) {
      const Range pages{.begin = round_up(range.begin, per_page), .end = round_up(range.end, per_page)};
      targets.push_back({.rank = only_root_writes_ ? 0 : rank,
                         .range = tensor.whole.is_contiguous() ? pages.within(all) : all});
      if (!tensor.whole.is_contiguous()) break;
    }
    return targets;
  }

  /// Does this rank's part in writing `target`: while `exchanging`, the part that needs two ranks.
  void move(size_t index, const RankRange& target, bool exchanging) {
    const device::StateTensor& tensor = tensors_[index];
    const auto owners =
        std::ranges::subrange(std::ranges::upper_bound(tensor.owners, target.range.begin, {},
                                                       [](const auto& one) { return one.range.end; }),
                              std::ranges::lower_bound(tensor.owners, target.range.end, {},
                                                       [](const auto& one) { return one.range.begin; }));
    const bool is_reordered = !tensor.whole.is_contiguous();
    const bool is_foreign =
        std::ranges::any_of(owners, [&](const auto& one) { return one.rank != target.rank; });
    std::vector<at::Tensor> parts;
    for (const auto& [owner, range] : owners) {
      const Range part = range.within(target.range);
      if (part.size() == 0 || exchanging != (is_reordered ? is_foreign : owner != target.rank)) continue;
      const at::Tensor values = bring(tensor, {.rank = owner, .range = part}, target.rank);
      if (!values.defined()) continue;
      is_reordered ? parts.push_back(values) : put(index, part.begin, values);
    }
    if (parts.empty()) return;
    unless_failed([&] {
      const at::Tensor joined = parts.size() == 1 ? parts.front() : at::cat(parts);
      put(index, 0, joined.as_strided(tensor.whole.sizes(), tensor.whole.strides()).contiguous());
    });
  }

  /// Returns a part of a tensor on rank `to`, and an undefined tensor on the others.
  [[nodiscard]] at::Tensor bring(const device::StateTensor& tensor, const RankRange& part, int to) const {
    if (part.rank == group_.rank()) {
      at::Tensor values = own_values(tensor, part.range);
      if (to == part.rank) return values;
      group_.send(bytes_of(values), to);
    } else if (to == group_.rank()) {
      at::Tensor values = at::empty({part.range.size()}, tensor.whole.scalar_type());
      group_.receive(bytes_of(values), part.rank);
      return values;
    }
    return {};
  }

  [[nodiscard]] at::Tensor own_values(const device::StateTensor& tensor, Range part) const {
    for (size_t i = 0; const auto& [rank, range] : tensor.owners) {
      if (rank != group_.rank()) continue;
      const at::Tensor& piece = tensor.pieces[i++];
      if (part.begin < range.end) return part_of(piece.view(-1), part.moved_by(-range.begin));
    }
    throw Error("this rank owns no such part of {}.", tensor.path);
  }

  /// Writes values that begin at element `first` of a dataset.
  void put(size_t index, int64_t first, const at::Tensor& values) {
    unless_failed([&] {
      const at::Tensor stored = values.to(stored_type(values));
      const int64_t width = size_of(element_of(stored));
      const int64_t later = tensors_[index].whole.numel() - first - stored.numel();
      checksums_[index] ^= checksum_term(checksum(bytes_of(stored)), later * width);
      if (file_) file_->write_at(offsets_[index] + (first * width), bytes_of(stored));
    });
  }

  /// After a failure, a rank writes no more, but still takes part in the exchanges that others wait for.
  void unless_failed(const std::function<void()>& work) {
    if (failure_) return;
    if (const std::exception_ptr failure = catch_exception(work)) failure_ = failure;
  }

  const device::StateDict& tensors_;
  std::vector<int64_t> offsets_;
  int64_t page_;
  const mpi::Group& group_;
  /// If some rank cannot see the file, as when run.dir is on one node's own disk, all send their values to
  /// rank 0.
  bool only_root_writes_ = false;
  std::optional<io::BlockWriter> file_;
  std::vector<int64_t> checksums_;
  std::exception_ptr failure_;
};

int Snapshot::count_writers(const device::StateDict& state, int ranks) {
  const bool is_sharded =
      std::ranges::any_of(state, [](const auto& tensor) { return !tensor.owners.empty(); });
  return is_sharded || ranks_for(sum(c10::fmap(state, bytes_in)), ranks) > 1 ? ranks : 1;
}

Snapshot::Snapshot(const device::StateDict& state, int rank, int writers) {
  int64_t common = 0;
  for (const device::StateTensor& tensor : state) common += tensor.owners.empty() ? bytes_in(tensor) : 0;
  // A turn is at least a megabyte, so that a few small buffers do not scatter over many ranks.
  const int64_t each = std::max<int64_t>(ceil_div(common + 1, writers), 1 << 20);
  for (int64_t before = 0; const device::StateTensor& tensor : state) {
    device::StateTensor& copy =
        tensors_.emplace_back(tensor.owners.empty() ? with_owners(tensor, before, each, rank) : tensor);
    if (tensor.owners.empty()) before += bytes_in(tensor);
    for (at::Tensor& piece : copy.pieces) piece = device::host_zeros_like(live_.emplace_back(piece));
  }
}

void Snapshot::take(std::span<const at::Tensor> values) {
  for (auto next = values.begin(); const device::StateTensor& tensor : tensors_) {
    for (const at::Tensor& piece : tensor.pieces) piece.copy_(*next++);
  }
}

int64_t Snapshot::total_bytes() const { return sum(c10::fmap(tensors_, bytes_in)); }

void Snapshot::write(const fs::path& path, const CheckpointHeader& header, int64_t page,
                     const mpi::Group& group, const ProgressCallback& on_progress) const {
  std::unique_ptr<h5::Writer> writer;
  nlohmann::json checksums;
  std::vector<int64_t> offsets(tensors_.size());
  group.run_on_root([&] {
    on_progress();
    // Allow other writers: an older job that has lost the run's lock may still be saving this same step.
    writer = std::make_unique<h5::Writer>(path, on_progress, io::AtomicFile::Writers::many, page);
    write_header(*writer, header, checksums);
    for (size_t i = 0; const device::StateTensor& tensor : tensors_) {
      offsets[i++] = writer->reserve(tensor.path, element_of(tensor.whole), tensor.whole.sizes().vec()).begin;
    }
  });
  group.broadcast(std::as_writable_bytes(std::span(offsets)));
  const fs::path temporary = group.broadcast(writer ? writer->temporary().string() : "");
  const std::vector<int64_t> of_tensors =
      Writing(tensors_, offsets, page, group).fill(temporary, on_progress);
  group.run_on_root([&] {
    for (size_t i = 0; i < tensors_.size(); ++i) checksums[tensors_[i].path] = of_tensors[i];
    writer->write_text("checksums", checksums.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    writer->commit();
  });
}

}  // namespace dtrain::checkpoint
