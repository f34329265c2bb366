#pragma once

namespace dtrain::device {

/// Makes LibTorch allocate large CPU tensors from a `Heap` that lasts as long as the process.
void keep_tensors_in_heap();

}  // namespace dtrain::device
