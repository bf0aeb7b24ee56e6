// A directory of JPEG files, with a subdirectory for each class, as a source of batches.
#pragma once

#include <gradgraph/gradgraph.h>

#include <ostream>

namespace image_classifier {

namespace gg = gradgraph;

struct ImageDirectory {
  /// The subdirectories that have images, in sorted order.
  std::vector<std::string> class_names;
  std::vector<std::filesystem::path> paths;
  /// The class index of each path.
  gg::Integers labels;
};

/// Decodes each file once, so that none fails during training. Those that do fail are reported to
/// `log` and skipped, and so is the number of files of other types. Hidden files are ignored.
ImageDirectory scan_directory(const std::filesystem::path& root, std::ostream& log);

/// f32 [examples, 3, side, side], normalized with ImageNet's statistics. With a seed, each is a
/// random crop that may be mirrored, and otherwise it is the central square.
gg::Tensor load_images(const ImageDirectory& directory, std::span<const std::int64_t> examples,
                       int side, std::optional<std::uint64_t> seed);

}  // namespace image_classifier
