#include "row_cache.hpp"

#include <cstring>
#include <utility>

namespace dtrain {

Spool::Spool(size_t width, const Intake& context)
    : width_(width), meter_(context.meter()), spill_(context.options().folder) {
  meter_.begin("reading");
}

void Spool::add(Row row) {
  constexpr int64_t kMaxRowsInABlock = 16384;
  constexpr size_t kBytesInABlock = size_t{4} << 20;
  for (const std::string_view cell : row) {
    waiting_ += text_of(bytes_of(static_cast<uint32_t>(cell.size())));
    waiting_ += cell;
  }
  if (++rows_waiting_ == kMaxRowsInABlock || waiting_.size() >= kBytesInABlock) close();
}

void Spool::close() {
  if (rows_waiting_ == 0) return;
  blocks_.push_back({.bytes = spill_.put(bytes_in(waiting_)), .checksum = checksum(bytes_in(waiting_))});
  meter_.advance(std::exchange(rows_waiting_, 0));
  waiting_.clear();
}

void Spool::visit(int64_t block, const std::function<void(Row)>& take) const {
  const std::string bytes = spill_.get(blocks_.at(block).bytes);
  std::vector<std::string_view> row(width_);
  for (std::string_view rest = bytes; !rest.empty();) {
    for (std::string_view& cell : row) {
      uint32_t size = 0;
      std::memcpy(&size, rest.data(), sizeof size);
      cell = rest.substr(sizeof size, size);
      rest.remove_prefix(sizeof size + size);
    }
    take(row);
  }
}

Jobs Spool::jobs(Layouts fields, const std::function<void(Row, Piece&)>& work) const {
  return {
      .fields = std::move(fields),
      .count = blocks(),
      .digest =
          [this](int64_t job) { return RandomKey(blocks_[job].bytes.size()).with(blocks_[job].checksum); },
      .work =
          [this, work](int64_t job, Piece& part_file) {
            visit(job, [&](Row row) { part_file.guard([&] { work(row, part_file); }); });
          }};
}

}  // namespace dtrain
