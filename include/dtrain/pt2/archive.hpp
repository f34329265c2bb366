#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "dtrain/core/filesystem.hpp"

struct zip;

/// Reads the .pt2 files that `dtrain.export` writes. Nothing here knows of Torch, and no pickle is ever read.
namespace dtrain::pt2 {

constexpr std::string_view kHowToExport = "dtrain.export(model, example, 'model.pt2')";

/// The zip file of torch.export. Its records are named without the one folder that they are all in.
class Archive {
 public:
  /// A record that is read as text may be this large.
  static constexpr int64_t kMaxTextBytes = 256 << 20;

  /// Both return null for a file that is not torch.export's, such as TorchScript. `open` throws InputError
  /// for one that is named .pt2 and is no whole zip file. `bytes` must outlive the archive.
  static std::unique_ptr<Archive> open(const fs::path& path);
  static std::unique_ptr<Archive> in_memory(std::string_view bytes, std::string name);

  /// The file's name, for messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has(const std::string& record) const { return records_.contains(record); }
  /// These throw InputError if the record is missing or damaged.
  [[nodiscard]] int64_t size(const std::string& record) const;
  [[nodiscard]] std::string read(const std::string& record) const;
  void read_into(const std::string& record, std::span<std::byte> out) const;

  /// Returns the bytes of a zip file with all other records than these, and with the checksums of these. The
  /// same records give the same bytes.
  [[nodiscard]] std::string copy_without(const std::set<std::string>& left_out) const;

  /// Throws InputError that says that the file is damaged, and why.
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  using Zip = std::unique_ptr<zip, void (*)(zip*)>;

  Archive(Zip zip, std::string name, int64_t bytes);
  static std::unique_ptr<Archive> if_exported(Zip zip, std::string name, int64_t bytes);

  Zip zip_;
  std::string name_;
  int64_t bytes_;
  std::map<std::string, uint64_t> records_;
};

}  // namespace dtrain::pt2
