#pragma once

namespace dtrain::device {

/// Makes LibTorch allocate large CPU tensors from a `Heap` that lasts as long as the process.
void install_heap_allocator();

}  // namespace dtrain::device
