#pragma once

// jpeglib.h uses FILE and size_t, but includes neither.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "error_jump.hpp"

namespace dtrain::images {

/// Replaces libjpeg's default error handlers, which print and call exit().
struct JpegErrors : jpeg_error_mgr {
  explicit JpegErrors(std::string_view failure) : jpeg_error_mgr{}, jump(failure) {
    jpeg_std_error(this);
    error_exit = fail;
    output_message = [](j_common_ptr) {};
  }

  static JpegErrors& of(j_common_ptr state) { return *static_cast<JpegErrors*>(state->err); }

  [[noreturn]] static void fail(j_common_ptr state) {
    std::array<char, JMSG_LENGTH_MAX> reason{};
    state->err->format_message(state, reason.data());
    of(state).jump.fail(reason.data());
  }

  ErrorJump jump;
};

/// Owns a jpeg_compress_struct or a jpeg_decompress_struct.
template <class State>
struct JpegState : State {
  explicit JpegState(JpegErrors& errors) : State{} { this->err = &errors; }
  JpegState(const JpegState&) = delete;
  JpegState& operator=(const JpegState&) = delete;
  ~JpegState() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
};

}  // namespace dtrain::images
