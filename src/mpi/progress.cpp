#include "progress.hpp"

#include <utility>

namespace dtrain::mpi {
namespace {

/// The head of a linked list. A thread_local container would be destroyed before a static object's hook.
thread_local ProgressHook* newest_hook = nullptr;

}  // namespace

ProgressHook::ProgressHook(std::function<bool()> advance)
    : advance_(std::move(advance)), older_(std::exchange(newest_hook, this)) {}

ProgressHook::~ProgressHook() {
  ProgressHook** link = &newest_hook;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
}

bool ProgressHook::run_all() {
  bool has_work = false;
  for (const ProgressHook* hook = newest_hook; hook != nullptr; hook = hook->older_) {
    has_work |= hook->advance_();
  }
  return has_work;
}

}  // namespace dtrain::mpi
