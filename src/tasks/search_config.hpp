#pragma once

#include "dtrain/config/keys.hpp"
#include "dtrain/core/error.hpp"

namespace dtrain::tasks {

/// The keys that every task with a beam search has.
struct SearchConfig {
  int64_t beam = 1;
  int64_t nbest = 1;

  void declare(config::Keys& keys) {
    keys.add("decode.beam", beam, "the hypotheses that a search keeps for each input; 1 is greedy")
        .between(1, 256)
        .resume(config::OnResume::free);
    keys.add("decode.nbest", nbest, "the hypotheses that predict lists for each input; at most decode.beam")
        .between(1, 256)
        .resume(config::OnResume::free);
  }

  /// Throws InputError if the keys contradict each other.
  void check() const {
    if (nbest <= beam) return;
    throw InputError(
        "decode.nbest is {0}, but the search keeps only decode.beam {1}. Give --decode.beam {0}.", nbest,
        beam);
  }
};

}  // namespace dtrain::tasks
