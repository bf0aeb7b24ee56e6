#include "image_directory.h"

#include <array>
#include <cctype>
#include <cmath>
#include <random>
#include <set>

#include "jpeg.h"

namespace image_classifier {
namespace {

namespace fs = std::filesystem;

constexpr std::array<float, 3> channel_means{0.485, 0.456, 0.406};
constexpr std::array<float, 3> channel_deviations{0.229, 0.224, 0.225};

/// Such as .DS_Store, ._photo.jpg and the metadata of a ZIP archive from macOS.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

bool has_jpeg_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension == ".jpg" || extension == ".jpeg" || extension == ".jpe" || extension == ".jfif";
}

/// Sorted, so that the examples' order does not depend on the file system.
std::set<fs::path> list_files(const fs::path& directory) {
  std::set<fs::path> files;
  for (fs::recursive_directory_iterator entry(directory), end; entry != end; ++entry) {
    if (is_hidden(*entry)) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.insert(*entry);
    }
  }
  return files;
}

/// A square of the image, in pixels.
struct Crop {
  float left = 0;
  float top = 0;
  float side = 0;
  bool is_mirrored = false;
};

Crop choose_crop(const Image& image, std::mt19937_64* engine) {
  const auto draw = [&] { return engine ? std::generate_canonical<float, 24>(*engine) : 0.5F; };
  const float fraction = engine ? 0.75F + 0.25F * draw() : 1;
  const float side = fraction * static_cast<float>(std::min(image.width, image.height));
  return {draw() * (static_cast<float>(image.width) - side),
          draw() * (static_cast<float>(image.height) - side), side, draw() < 0.5F};
}

/// The two pixels around a coordinate, and the weight of the second.
struct Neighbors {
  std::int64_t first = 0;
  std::int64_t second = 0;
  float weight = 0;
};

std::vector<Neighbors> find_neighbors(float start, float length, int count, int size) {
  std::vector<Neighbors> neighbors;
  for (int i = 0; i < count; ++i) {
    const float center =
        start + length * (static_cast<float>(i) + 0.5F) / static_cast<float>(count);
    const float coordinate = std::max(center - 0.5F, 0.0F);
    const int first = std::min(static_cast<int>(coordinate), size - 1);
    neighbors.push_back(
        {first, std::min(first + 1, size - 1), coordinate - static_cast<float>(first)});
  }
  return neighbors;
}

/// Bilinear. The decoder has already reduced a large image to near the output's size.
void resample_crop(const Image& image, const Crop& crop, int side, float* output) {
  const std::vector<Neighbors> rows = find_neighbors(crop.top, crop.side, side, image.height);
  std::vector<Neighbors> columns = find_neighbors(crop.left, crop.side, side, image.width);
  if (crop.is_mirrored) std::ranges::reverse(columns);
  for (int channel = 0; channel < 3; ++channel) {
    const auto sample_row = [&](std::int64_t row, const Neighbors& column) {
      const std::uint8_t* const pixels = image.pixels.data() + 3 * row * image.width + channel;
      const float first = pixels[3 * column.first];
      return first + (static_cast<float>(pixels[3 * column.second]) - first) * column.weight;
    };
    for (const Neighbors& row : rows) {
      for (const Neighbors& column : columns) {
        const float upper = sample_row(row.first, column);
        const float value = upper + (sample_row(row.second, column) - upper) * row.weight;
        *output++ = (value / 255 - channel_means[channel]) / channel_deviations[channel];
      }
    }
  }
}

}  // namespace

ImageDirectory scan_directory(const fs::path& root, std::ostream& log) {
  ImageDirectory directory;
  std::int64_t other_file_count = 0;
  for (const fs::path& child : std::set<fs::path>(fs::directory_iterator(root), {})) {
    if (is_hidden(child)) continue;
    if (!fs::is_directory(child)) {
      ++other_file_count;
      continue;
    }
    const std::size_t previous_count = directory.paths.size();
    for (const fs::path& file : list_files(child)) {
      if (!has_jpeg_extension(file)) {
        ++other_file_count;
        continue;
      }
      try {
        read_jpeg(file, 1);
        directory.paths.push_back(file);
        directory.labels.push_back(std::ssize(directory.class_names));
      } catch (const std::runtime_error& error) {
        log << "skipped a file: " << gg::printable(error.what()) << '\n';
      }
    }
    if (directory.paths.size() > previous_count) {
      directory.class_names.push_back(child.filename());
    } else {
      log << "skipped '" << gg::printable(child.string()) << "', which has no JPEG image\n";
    }
  }
  if (other_file_count > 0)
    log << "skipped " << other_file_count << " files that have no JPEG extension or no class\n";
  if (directory.class_names.size() < 2) {
    throw std::runtime_error("'" + root.string() +
                             "' needs at least 2 subdirectories of JPEG files, one for each class");
  }
  return directory;
}

gg::Tensor load_images(const ImageDirectory& directory, std::span<const std::int64_t> examples,
                       int side, std::optional<std::uint64_t> seed) {
  gg::Tensor images = gg::Tensor::uninitialized({examples.size(), 3, side, side});
  std::mt19937_64 engine(seed.value_or(0));
  float* output = images.mutable_values<float>().data();
  for (const std::int64_t example : examples) {
    const Image image = read_jpeg(directory.paths[example], side);
    resample_crop(image, choose_crop(image, seed ? &engine : nullptr), side, output);
    output += 3 * side * side;
  }
  return images;
}

}  // namespace image_classifier
