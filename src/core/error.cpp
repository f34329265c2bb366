#include "dtrain/core/error.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <system_error>

namespace dtrain {

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  std::string message = error.what();
  // LibTorch appends a backtrace.
  message = message.substr(0, std::min(message.find("\nException raised from"), message.find("\nframe #0")));
  const auto says = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  const bool out_of_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
                             says("out of memory") || says("can't allocate memory");
  if (!out_of_memory) return message;
  return fmt::format(
      "out of memory ({}). Use a smaller model, or lower batch.size or batch.tokens and raise "
      "batch.accumulate.",
      message);
}

Blame blame_of(const std::exception& error) {
  // HDF5, LibTorch and the standard library pass on what a disk or a GPU did as words alone.
  const auto says = [&](std::string_view words) {
    return std::string_view(error.what()).find(words) != std::string::npos;
  };
  for (const int code : {EIO, ESTALE, ETIMEDOUT}) {
    if (says(std::generic_category().message(code))) return Blame::cluster;
  }
  if (says("CUDA error") && !says("out of memory") && !says("device-side assert")) return Blame::cluster;
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours == nullptr ? Blame::run : ours->blame();
}

const char* cause_of(const std::exception& error) {
  constexpr std::array kCauses = {"input", "error", "cluster"};
  return kCauses.at(static_cast<size_t>(blame_of(error)));
}

std::exception_ptr attempt(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

}  // namespace dtrain
