#include "dtrain/checkpoint/loading.hpp"

#include <ATen/ATen.h>

#include "checkpoint/reader.hpp"
#include "dtrain/core/checksum.hpp"
#include "dtrain/mpi/read_on_root.hpp"

namespace dtrain::checkpoint {
namespace {

/// Deals the tensors that all ranks have to their readers, in runs of about equal bytes.
std::vector<int> readers_of(const device::StateDict& state, int ranks) {
  const auto bytes_of_whole = [](const device::StateTensor& tensor) {
    return tensor.owners.empty() ? static_cast<int64_t>(tensor.whole.nbytes()) : 0;
  };
  const int64_t total = sum(c10::fmap(state, bytes_of_whole));
  const int64_t each = ceil_div(total + 1, ranks_for(total, ranks));
  std::vector<int> readers;
  for (int64_t before = 0; const device::StateTensor& tensor : state) {
    readers.push_back(static_cast<int>(before / each));
    before += bytes_of_whole(tensor);
  }
  return readers;
}

/// Reads this rank's pieces of a tensor, and returns their part of its checksum.
uint32_t load_pieces(const CheckpointReader& file, const device::StateTensor& tensor,
                     const mpi::Group& group) {
  const h5::Array array = file.open_for(tensor.path, tensor.whole);
  const ProgressCallback on_progress = group.rank_status().progress_callback();
  const int64_t size = tensor.whole.numel();
  // If the tensor's order in memory is not the file's, a piece is scattered over the whole dataset.
  at::Tensor in_memory_order;
  if (!tensor.whole.is_contiguous()) {
    in_memory_order = at::empty({size}, tensor.whole.scalar_type());
    file.load(tensor.path, in_memory_order.as_strided(tensor.whole.sizes(), tensor.whole.strides()),
              on_progress);
  }
  uint32_t crc = 0;
  for (size_t i = 0; const auto& [rank, range] : tensor.owners) {
    if (rank != group.rank()) continue;
    const at::Tensor& piece = tensor.pieces[i++];
    if (in_memory_order.defined()) {
      piece.copy_(part_of(in_memory_order, range));
    } else {
      crc ^= checksum_term(CheckpointReader::read_into(array, range, piece, on_progress),
                           (size - range.end) * size_of(element_of(piece)));
    }
  }
  return crc;
}

/// Verifies every `of`th tensor, from number `first` on. The first also takes all that is no tensor.
void verify_tensors(const fs::path& path, int first, int of, const ProgressCallback& on_progress) {
  if (first == 0) read_header(path);
  const CheckpointReader file(path);
  const std::vector<std::string> arrays = file.reader().arrays();
  std::set<std::string> names(arrays.begin(), arrays.end());
  // The checksums list the datasets too, which matters if damage to a group hides its members from `arrays`.
  for (const auto& [name, crc] : file.checksums().items()) names.insert(name);
  for (int64_t number = 0; const std::string& name : names) {
    if (!name.starts_with("model/") && !name.starts_with("optimizer/") && !name.starts_with("ema/")) continue;
    if (number++ % of != first) continue;
    const h5::Array array = file.open(name);
    file.check(name,
               CheckpointReader::read_blocks(array, array.element(), {.end = product(array.shape())},
                                             [&](Range, std::span<const std::byte>) { on_progress(); }));
  }
}

std::optional<std::string> find_damage_in_part(const fs::path& path, int part, int parts,
                                               const ProgressCallback& on_progress) {
  const io::File readable(path, io::File::Mode::read);
  if (!h5::is_hdf5(path)) return "it is cut short, or its start is overwritten";
  check_version(path, h5::Reader(path).read_attribute("format_version").value_or(0));
  try {
    verify_tensors(path, part, parts, on_progress);
    return std::nullopt;
  } catch (const DamageError& damage) {
    return damage.finding();
  } catch (const InputError&) {
    return "part of it is missing or cannot be read";
  }
}

}  // namespace

CheckpointHeader read_header(const fs::path& path, const mpi::Group& group) {
  CheckpointHeader header;
  const Json all = mpi::read_on_root(group, [&] {
    header = read_header(path);
    return Json::array({header.step, header.config, header.data, header.progress, header.script != nullptr});
  });
  if (!group.is_root()) header = {.step = all[0], .config = all[1], .data = all[2], .progress = all[3]};
  if (all[4].get<bool>()) {
    header.script = std::make_shared<const std::string>(group.broadcast(header.script ? *header.script : ""));
  }
  return header;
}

std::set<std::string> tensor_paths(const fs::path& path, const mpi::Group& group) {
  return mpi::read_on_root(group, [&] { return Json(h5::Reader(path).arrays()); })
      .get<std::set<std::string>>();
}

void load_state(const fs::path& path, const device::StateDict& state, const mpi::Group& group) {
  const std::vector<int> readers = readers_of(state, group.size());
  std::vector<int64_t> checksums(state.size());
  std::optional<CheckpointReader> opened;
  const auto file = [&]() -> const CheckpointReader& { return opened ? *opened : opened.emplace(path); };
  group.run_on_all([&] {
    for (size_t i = 0; i < state.size(); ++i) {
      const device::StateTensor& tensor = state[i];
      if (!tensor.pieces.empty()) checksums[i] = load_pieces(file(), tensor, group);
      if (!tensor.owners.empty() || readers[i] != group.rank()) continue;
      file().load(tensor.path, tensor.whole, group.rank_status().progress_callback());
    }
  });
  group.all_reduce_xor(checksums);
  group.run_on_root([&] {
    for (size_t i = 0; i < state.size(); ++i) {
      if (state[i].owners.empty() || !state[i].whole.is_contiguous()) continue;
      file().check(state[i].path, static_cast<uint32_t>(checksums[i]));
    }
  });
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i].owners.empty()) broadcast_tensor(state[i].whole, readers[i], group);
  }
}

void broadcast_tensor(const at::Tensor& tensor, int from, const mpi::Group& group) {
  if (group.size() == 1) return;
  const at::Tensor host = tensor.detach().cpu().contiguous();
  group.broadcast(bytes_of(host), from);
  if (group.rank() != from) tensor.detach().copy_(host);
}

std::optional<std::string> find_damage(const fs::path& path, const mpi::Group& group) {
  const ProgressCallback on_progress = group.rank_status().progress_callback();
  std::error_code unreadable;
  const uintmax_t bytes = group.is_root() ? fs::file_size(path, unreadable) : 0;
  const int readers =
      ranks_for(group.all_reduce_max(unreadable ? 0 : static_cast<int64_t>(bytes)), group.size());
  std::optional<std::string> damage;
  group.run_on_all([&] {
    if (group.rank() < readers) damage = find_damage_in_part(path, group.rank(), readers, on_progress);
  });
  if (!group.first_rank_where(damage.has_value())) return std::nullopt;
  group.run_on_root([&] {
    // HDF5 cannot tell a file system's error from a damaged file. A plain read throws only for the former.
    io::read_in_blocks(path, [&](int64_t, std::span<const std::byte>) { on_progress(); });
    damage = find_damage_in_part(path, 0, 1, on_progress);
  });
  const std::string finding = group.broadcast(damage.value_or(""));
  return finding.empty() ? std::nullopt : std::optional(finding);
}

}  // namespace dtrain::checkpoint
