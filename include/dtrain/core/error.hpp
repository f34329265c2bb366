#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace dtrain {

/// What caused a failure: the user's input, the run itself or the cluster. It decides if a retry can help.
enum class Blame : uint8_t { input, run, cluster };

/// An exception whose message says what failed, the offending value and the remedy. `main` prints it.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  [[nodiscard]] virtual Blame blame() const { return Blame::run; }
};

/// An error in the arguments, config or data: running the same command again would fail again.
class InputError : public Error {
 public:
  using Error::Error;
  [[nodiscard]] Blame blame() const override { return Blame::input; }
};

/// A fault of a node or of the network: running the same command again may well succeed.
class ClusterError : public Error {
 public:
  using Error::Error;
  [[nodiscard]] Blame blame() const override { return Blame::cluster; }
};

/// The message to show the user for any exception, LibTorch's included, with a remedy where one is known.
std::string message_of(const std::exception& error);
/// The exception's own message, without LibTorch's backtrace and without a remedy.
std::string bare_message_of(const std::exception& error);
/// The text for the current `errno`, such as "No such file or directory".
std::string errno_message();
bool is_out_of_memory(const std::exception& error);
/// Whether LibTorch refused an operation because run.reproducible needs a deterministic kernel.
bool lacks_deterministic_kernel(const std::exception& error);
Blame blame_of(const std::exception& error);
/// The result of `blame_of` as the word that job scripts read: "input", "error" or "cluster".
const char* cause_of(const std::exception& error);

inline int exit_status(const std::exception& error) { return blame_of(error) == Blame::input ? 2 : 1; }

/// Runs `work`, and returns the exception that it threw, or null if it succeeded.
std::exception_ptr catch_exception(const std::function<void()>& work);

}  // namespace dtrain
