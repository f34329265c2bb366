#pragma once

#include <string_view>

namespace dtrain {

/// Reads a .pt2. An input that is no zip file holds the JSON records of one, with form feeds between them.
void fuzz_pt2(std::string_view input);

}  // namespace dtrain
