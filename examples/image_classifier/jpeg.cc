#include "jpeg.h"

#include <libexif/exif-data.h>
#include <turbojpeg.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace image_classifier {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes read_bytes(const std::filesystem::path& path) {
  Bytes bytes(std::filesystem::file_size(path));
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)))
    throw std::runtime_error("the file cannot be read");
  if (bytes.empty()) throw std::runtime_error("the file is empty");
  return bytes;
}

/// Photoshop's convention, which other writers follow, stores 255 for no ink.
Bytes convert_cmyk_to_rgb(const Bytes& cmyk) {
  Bytes rgb;
  for (std::size_t i = 0; i < cmyk.size(); i += 4) {
    for (int channel = 0; channel < 3; ++channel)
      rgb.push_back(cmyk[i + channel] * cmyk[i + 3] / 255);
  }
  return rgb;
}

Image decode_pixels(const Bytes& bytes, int min_side) {
  constexpr int max_pixel_count = 1 << 28;
  constexpr int max_progressive_scan_count = 500;
  const std::unique_ptr<void, void (*)(tjhandle)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  void* const decoder = owner.get();
  const auto check_status = [&](int status) {
    if (status == 0) return;
    // Most warnings are about stray bytes. Missing data is one too, and would decode as gray.
    const std::string_view message = tj3GetErrorStr(decoder);
    if (tj3GetErrorCode(decoder) == TJERR_FATAL ||
        message.find("remature end") != std::string_view::npos)
      throw std::runtime_error(std::string(message));
  };
  check_status(tj3Set(decoder, TJPARAM_MAXPIXELS, max_pixel_count));
  check_status(tj3Set(decoder, TJPARAM_SCANLIMIT, max_progressive_scan_count));
  check_status(tj3DecompressHeader(decoder, bytes.data(), bytes.size()));
  const int width = tj3Get(decoder, TJPARAM_JPEGWIDTH);
  const int height = tj3Get(decoder, TJPARAM_JPEGHEIGHT);
  if (width < 1 || height < 1 || width > max_pixel_count / height)
    throw std::runtime_error("the image has no pixels, or more than 2^28");
  tjscalingfactor scale{1, 1};
  while (scale.denom < 8 && std::min(width, height) >= 2 * scale.denom * min_side) scale.denom *= 2;
  check_status(tj3SetScalingFactor(decoder, scale));

  const int color_space = tj3Get(decoder, TJPARAM_COLORSPACE);
  const bool is_cmyk = color_space == TJCS_CMYK || color_space == TJCS_YCCK;
  Image image{TJSCALED(width, scale), TJSCALED(height, scale), {}};
  image.pixels.resize(std::size_t{is_cmyk ? 4U : 3U} * image.width * image.height);
  check_status(tj3Decompress8(decoder, bytes.data(), bytes.size(), image.pixels.data(), 0,
                              is_cmyk ? TJPF_CMYK : TJPF_RGB));
  if (is_cmyk) image.pixels = convert_cmyk_to_rgb(image.pixels);
  return image;
}

/// From 1, which is upright, to 8.
int read_orientation(const Bytes& bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(bytes.data(), bytes.size()), exif_data_unref);
  const ExifEntry* const entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Image apply_orientation(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool is_transposed = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool reverses_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image{is_transposed ? stored.height : stored.width,
              is_transposed ? stored.width : stored.height, Bytes(stored.pixels.size())};
  auto output = image.pixels.begin();
  for (std::int64_t y = 0; y < image.height; ++y) {
    for (std::int64_t x = 0; x < image.width; ++x) {
      auto [row, column] = is_transposed ? std::pair(x, y) : std::pair(y, x);
      if (reverses_rows) row = stored.height - 1 - row;
      if (reverses_columns) column = stored.width - 1 - column;
      output = std::copy_n(stored.pixels.begin() + 3 * (row * stored.width + column), 3, output);
    }
  }
  return image;
}

}  // namespace

Image read_jpeg(const std::filesystem::path& path, int min_side) try {
  const Bytes bytes = read_bytes(path);
  return apply_orientation(decode_pixels(bytes, min_side), read_orientation(bytes));
} catch (const std::runtime_error& error) {
  throw std::runtime_error("cannot decode '" + path.string() + "': " + error.what());
}

}  // namespace image_classifier
