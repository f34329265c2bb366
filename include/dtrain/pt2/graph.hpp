#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace dtrain::pt2 {

/// Each value that a graph is given or computes has a slot. Slots are numbered from 0, and written once.
using Slot = int64_t;
constexpr Slot kNoSlot = -1;

/// The element types, with the file's own codes.
enum class Type : uint8_t {
  uint8 = 1,
  int8,
  int16,
  int32,
  int64,
  float16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  boolean,
  bfloat16
};
enum class MemoryFormat : uint8_t { contiguous = 1, channels_last, channels_last_3d, preserve };

struct InSlot {
  Slot slot = kNoSlot;
};
struct Complex {
  double real = 0;
  double imaginary = 0;
};
/// Whichever device the model runs on.
struct OwnDevice {};
struct StridedLayout {};

using Item = std::variant<std::monostate, InSlot, bool, int64_t, double, Complex, std::string, Type,
                          MemoryFormat, StridedLayout, OwnDevice>;

struct Argument {
  std::string name;
  /// Exactly one, unless the argument is a list.
  std::vector<Item> items;
  bool is_list = false;
};

/// What the `with` blocks and the `torch.cond` around a node do to it.
struct Mode {
  bool no_grad = false;
  /// The type that autocast computes in, with float32 for off. If unset, the run's precision holds.
  std::optional<Type> autocast;
  /// If this is a slot, the node runs only where that holds true.
  Slot condition = kNoSlot;

  bool operator==(const Mode&) const = default;
};

/// The targets that the reader itself adds for `torch.cond`. The first gives whether its first argument's
/// truth equals its second argument. The second gives whichever of its two arguments was computed.
constexpr std::string_view kTakesBranch = "dtrain.takes_branch";
constexpr std::string_view kEitherBranch = "dtrain.either_branch";

struct Node {
  /// The operation, such as "torch.ops.aten.mul.Tensor" or "_operator.floordiv".
  std::string target;
  std::vector<Argument> arguments;
  /// The results, with any list among them flattened. A result that has no name has kNoSlot.
  std::vector<Slot> outputs;
  Mode mode;
  /// The line of the model that the node comes from, and the paths of the modules around it, outermost first.
  std::string line;
  std::vector<std::string> modules;
};

/// A graph with all nested graphs written out in line. A node reads only slots that were written before it.
struct Graph {
  struct Input {
    enum class Kind : uint8_t { argument, state, constant };

    Kind kind = Kind::argument;
    /// The name of the parameter, buffer or constant.
    std::string name;
    Slot slot = kNoSlot;
    /// The type that an argument had in the example.
    Type type = Type::float32;
  };

  int64_t slots = 0;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Slot> outputs;
  /// The size of the first output's last axis, if that is fixed.
  std::optional<int64_t> output_width;
  /// Whether some size or number in the graph comes from a tensor's values.
  bool reads_values = false;
};

}  // namespace dtrain::pt2
