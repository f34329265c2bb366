#pragma once

#include <array>
#include <atomic>
#include <csignal>

namespace dtrain::convert {

/// Holds back the signals that would end the process, on all threads, until this object is destroyed.
class DeferredSignals {
 public:
  DeferredSignals() {
    struct sigaction defer{};
    defer.sa_handler = [](int signal) { pending_[signal] = true; };
    defer.sa_flags = SA_RESTART;
    for (const int signal : kSignals) sigaction(signal, &defer, &before_.at(signal));
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  ~DeferredSignals() {
    for (const int signal : kSignals) {
      sigaction(signal, &before_[signal], nullptr);
      if (pending_[signal].exchange(false)) std::raise(signal);
    }
  }

 private:
  static constexpr std::array kSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                          SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

  static inline std::array<std::atomic<bool>, NSIG> pending_{};
  std::array<struct sigaction, NSIG> before_{};
};

}  // namespace dtrain::convert
