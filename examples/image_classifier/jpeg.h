// Decoding JPEG files, with libjpeg-turbo and libexif.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace image_classifier {

struct Image {
  int width = 0;
  int height = 0;
  /// Red, green and blue of each pixel, row by row.
  std::vector<std::uint8_t> pixels;
};

/// The image as a viewer shows it, so with its EXIF orientation applied. A large one is reduced by
/// up to 8 while both sides stay at least `min_side`. Throws if the file is truncated or no JPEG.
Image read_jpeg(const std::filesystem::path& path, int min_side);

}  // namespace image_classifier
