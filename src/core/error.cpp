#include "dtrain/core/error.hpp"

#include <algorithm>
#include <new>

namespace dtrain {

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  std::string message = error.what();
  // LibTorch appends a backtrace.
  message = message.substr(0, std::min(message.find("\nException raised from"), message.find("\nframe #0")));
  const auto says = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  const bool out_of_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
                             says("out of memory") || says("can't allocate memory");
  if (!out_of_memory || says("batch.accumulate")) return message;
  return fmt::format(
      "out of memory ({}). Use a smaller model, or lower batch.size or batch.tokens and raise "
      "batch.accumulate.",
      message);
}

}  // namespace dtrain
