#include "dtrain/core/error.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <system_error>

namespace dtrain {
namespace {

/// LibTorch's error has the operation's name before these words, and advice for Python users after them.
constexpr std::string_view kNotDeterministic = " does not have a deterministic implementation";

bool mentions(const std::exception& error, std::string_view words) {
  return std::string_view(error.what()).find(words) != std::string_view::npos;
}

std::string nondeterministic_operation(std::string_view message) {
  message = message.substr(0, message.rfind(kNotDeterministic));
  // TorchScript puts a traceback and "RuntimeError: " before the operation's name.
  message.remove_prefix(message.rfind('\n') + 1);
  if (const size_t colon = message.rfind(": "); colon != std::string_view::npos) {
    message.remove_prefix(colon + 2);
  }
  return std::string(message);
}

/// Whether a CUDA kernel crashed. That breaks the CUDA context, so the run cannot fall back to other kernels.
bool is_fault_in_a_kernel(const std::exception& error) {
  return mentions(error, "CUDA error") &&
         (mentions(error, "illegal memory access") || mentions(error, "misaligned address") ||
          mentions(error, "illegal instruction"));
}

}  // namespace

std::string bare_message_of(const std::exception& error) {
  const std::string message = error.what();
  return message.substr(0, std::min(message.find("\nException raised from"), message.find("\nframe #0")));
}

std::string errno_message() { return std::generic_category().message(errno); }

bool is_out_of_memory(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr || mentions(error, "out of memory") ||
         mentions(error, "can't allocate memory") || mentions(error, "_STATUS_ALLOC_FAILED");
}

bool lacks_deterministic_kernel(const std::exception& error) { return mentions(error, kNotDeterministic); }

std::string message_of(const std::exception& error) {
  if (is_fault_in_a_kernel(error) && !mentions(error, "DTRAIN_KERNELS")) {
    return bare_message_of(error) +
           "\nIf this comes again on other nodes, dtrain's kernels or graphs may not suit this GPU. To train "
           "without them, set DTRAIN_KERNELS=aten and give --run.graphs off.";
  }
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  if (lacks_deterministic_kernel(error)) {
    return fmt::format(
        "the operation {}{} on a GPU, which run.reproducible needs. Replace it in the model, or give "
        "--run.reproducible false or --run.device cpu.",
        nondeterministic_operation(error.what()), kNotDeterministic);
  }
  if (!is_out_of_memory(error)) return bare_message_of(error);
  return fmt::format(
      "out of memory ({}). Use a smaller model, or lower batch.size or batch.tokens and raise "
      "batch.accumulate.",
      bare_message_of(error));
}

Blame blame_of(const std::exception& error) {
  // HDF5, LibTorch and the standard library report disk and GPU faults only in the message's text.
  for (const int code : {EIO, ESTALE, ETIMEDOUT}) {
    if (mentions(error, std::generic_category().message(code))) return Blame::cluster;
  }
  if (mentions(error, "CUDA error") && !is_out_of_memory(error) && !mentions(error, "device-side assert")) {
    return Blame::cluster;
  }
  if (lacks_deterministic_kernel(error)) return Blame::input;
  const auto* dtrain_error = dynamic_cast<const Error*>(&error);
  return dtrain_error == nullptr ? Blame::run : dtrain_error->blame();
}

const char* cause_of(const std::exception& error) {
  constexpr std::array kCauses = {"input", "error", "cluster"};
  return kCauses.at(static_cast<size_t>(blame_of(error)));
}

std::exception_ptr catch_exception(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

}  // namespace dtrain
