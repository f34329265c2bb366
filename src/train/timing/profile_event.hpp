#pragma once

#include "train/replica.hpp"

namespace dtrain::train {

/// Runs a batch a few more times on this rank, with no effect on the run, and returns the `profile` event for
/// `step`. `padded_tokens` is the batch's size as the `account` event counts it.
Json profile_event(int64_t step, const Batch& batch, double padded_tokens, Replica& replica,
                   const ProgressCallback& on_progress);

}  // namespace dtrain::train
