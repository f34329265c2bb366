#pragma once

#include <array>
#include <csetjmp>
#include <string_view>

#include "dtrain/core/error.hpp"

namespace dtrain::images {

/// Turns errors in libjpeg and libpng into exceptions through longjmp. Their error handlers must not return,
/// and must not throw either, since C code calls them.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
class ErrorJump {
 public:
  /// `failure` is the start of each error message.
  explicit ErrorJump(std::string_view failure) : failure_(failure) {}

  /// Runs `calls`, and throws InputError if they reach `fail`. They must not rely on destructors, which
  /// longjmp skips.
  template <class Calls>
  void guard(Calls calls) {
    if (setjmp(jump_buffer_) != 0) throw InputError("{} ({})", failure_, reason_.data());
    calls();
  }

  [[noreturn]] void fail(std::string_view reason) {
    reason_[reason.copy(reason_.data(), reason_.size() - 1)] = '\0';
    std::longjmp(jump_buffer_, 1);
  }

 private:
  std::string_view failure_;
  std::jmp_buf jump_buffer_{};
  std::array<char, 256> reason_{};
};
// NOLINTEND(modernize-avoid-setjmp-longjmp)

}  // namespace dtrain::images
