#include "training/data/npy.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/files.h"
#include "training/data/mapped_file.h"
#include "training/data/npy_format.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

void require_mappable(const npy::Header& header, std::int64_t offset) {
  if (header.is_fortran && header.sizes.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "an array in Fortran order cannot be mapped: save numpy.ascontiguousarray of it");
  }
  if (header.is_swapped || offset % size_of(header.dtype) != 0) {
    fail(ErrorCode::invalid_argument, "elements that are ",
         header.is_swapped ? "in another byte order" : "not aligned",
         " cannot be mapped: use load_npy");
  }
}

/// Reading any other byte as a bool is undefined.
void require_canonical_booleans(std::istream& file, std::int64_t count) {
  std::array<char, 1 << 14> chunk{};
  for (; count > 0 && file.read(chunk.data(), std::min(count, std::ssize(chunk)));
       count -= file.gcount()) {
    char all_bits = 0;
    for (const char byte : chunk) all_bits |= byte;
    if ((all_bits & ~1) != 0)
      fail(ErrorCode::invalid_argument,
           "booleans other than 0 and 1 cannot be mapped: use load_npy");
  }
}

}  // namespace

Tensor load_npy(const fs::path& path) {
  return read_file(
      path, [](std::istream& file) { return npy::read_elements(file, npy::read_header(file)); });
}

Tensor map_npy(const fs::path& path) {
  return read_file(path, [&](std::istream& file) {
    const std::shared_ptr<const MappedFile> mapping = MappedFile::open(path);
    const npy::Header header = npy::read_header(file);
    const std::int64_t offset = file.tellg();
    require_remaining_bytes(file, header.get_byte_count());
    require_mappable(header, offset);
    if (header.dtype == DType::boolean) require_canonical_booleans(file, header.get_byte_count());
    // The path was opened twice, and may have been replaced in between.
    std::string mapped_header(offset, '\0');
    std::string read_header(offset, '\0');
    file.seekg(0).read(read_header.data(), offset);
    if (std::ssize(mapping->get_bytes()) >= offset + header.get_byte_count())
      mapping->copy_bytes(mapping->get_bytes().first(offset), mapped_header.data());
    if (mapped_header != read_header) fail(ErrorCode::io, "it was replaced while it was opened");
    return Tensor::from_memory(mapping->get_bytes().data() + offset, {header.dtype, header.sizes},
                               mapping);
  });
}

void save_npy(const Tensor& tensor, const fs::path& path) {
  write_file_atomically(path, [&](std::ostream& file) {
    file << npy::format_header(tensor);
    file.write(static_cast<const char*>(tensor.data()), tensor.byte_count());
  });
}

}  // namespace gradgraph
