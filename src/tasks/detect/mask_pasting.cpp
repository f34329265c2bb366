#include "mask_pasting.hpp"

#include <ATen/ATen.h>

namespace dtrain::tasks {
namespace {

/// Stretches the probabilities over these columns and rows, which may reach outside the image.
metrics::Mask paste_over(const at::Tensor& probabilities, Range columns, Range rows, images::Size image) {
  metrics::Mask mask(image.height, image.width);
  const Range across = columns.within({.end = image.width});
  const Range down = rows.within({.end = image.height});
  if (across.size() == 0 || down.size() == 0) return mask;
  const at::Tensor levels = probabilities.to(at::kFloat).unsqueeze(0).unsqueeze(0);
  const at::Tensor stretched =
      at::upsample_bilinear2d(levels, {rows.size(), columns.size()}, /*align_corners=*/false)[0][0];
  const at::Tensor seen = stretched.narrow(0, down.begin - rows.begin, down.size())
                              .narrow(1, across.begin - columns.begin, across.size());
  const at::Tensor by_column = (seen > 0.5).to(at::kByte).t().contiguous().cpu();
  const std::span<const uint8_t> pixels(by_column.const_data_ptr<uint8_t>(), by_column.numel());
  for (int64_t i = 0; i < across.size(); ++i) {
    mask.append(across.begin + i, down.begin, pixels.subspan(i * down.size(), down.size()));
  }
  return mask;
}

/// The pixels from `low` to `high`, once that span has grown by as much as a border grows `cells` cells.
Range pixels_with_border(float low, float high, int64_t cells) {
  const auto growth = static_cast<float>(static_cast<double>(cells + 2) / static_cast<double>(cells));
  const float middle = (low + high) / 2;
  const float reach = std::max(high - low, 0.0F) / 2 * growth;
  return {.begin = static_cast<int64_t>(middle - reach), .end = static_cast<int64_t>(middle + reach) + 1};
}

}  // namespace

metrics::Mask paste_over_image(const at::Tensor& probabilities, images::Size image) {
  return paste_over(probabilities, {.end = image.width}, {.end = image.height}, image);
}

metrics::Mask paste_in_box(const at::Tensor& probabilities, std::array<float, 4> corners,
                           images::Size image) {
  // Detectors clip their boxes to the image. One that does not must not make this take any amount of memory.
  for (size_t i = 0; i < corners.size(); ++i) {
    const auto side = static_cast<float>(i % 2 == 0 ? image.width : image.height);
    corners.at(i) = std::clamp(corners.at(i), -side, 2 * side);
  }
  // A border of zeros lets the probabilities fall off at the box's edge.
  return paste_over(at::constant_pad_nd(probabilities, {1, 1, 1, 1}),
                    pixels_with_border(corners[0], corners[2], probabilities.size(1)),
                    pixels_with_border(corners[1], corners[3], probabilities.size(0)), image);
}

}  // namespace dtrain::tasks
