#include "idx.h"

#include <zlib.h>

#include <array>

namespace gg = gradgraph;

gg::Tensor read_idx(const std::filesystem::path& path) {
  const std::string name =
      std::filesystem::exists(path) && !std::filesystem::exists(path.string() + ".gz")
          ? path.string()
          : path.string() + ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(name.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error("cannot open " + name);
  const auto read = [&](void* bytes, std::size_t count) {
    if (gzfread(bytes, 1, count, file.get()) != count)
      throw std::runtime_error(name + " is damaged or truncated");
  };
  const auto read_number = [&] {
    std::array<std::uint8_t, 4> bytes{};
    read(bytes.data(), bytes.size());
    return std::int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
  };

  constexpr std::int64_t unsigned_bytes = 0x08;
  const std::int64_t magic = read_number();
  if (magic >> 8 != unsigned_bytes) throw std::runtime_error(name + " is not an IDX file of bytes");
  gg::Integers sizes(magic & 0xff);
  std::ranges::generate(sizes, read_number);
  gg::Tensor tensor = gg::Tensor::uninitialized(sizes, gg::DType::u8);
  read(tensor.mutable_data(), tensor.byte_count());

  // Reading on to the end makes zlib check its CRC.
  int status = Z_OK;
  const bool has_more = gzgetc(file.get()) != -1;
  gzerror(file.get(), &status);
  if (has_more || status != Z_OK) throw std::runtime_error(name + " is damaged");
  return tensor;
}
