#include "training/step/replica_consistency.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_join.h>

#include <ostream>

#include "proto/file.h"

namespace gradgraph {
namespace {

/// Keeps only a hash of what is written to it. A CRC is unsuitable: a file contains its own, and
/// the CRC of data followed by its CRC is the same for all data.
class HashingBuffer final : public std::streambuf {
 public:
  std::uint32_t hash() const { return static_cast<std::uint32_t>(hash_ ^ (hash_ >> 32)); }

 protected:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    for (const char byte : std::string_view(bytes, count)) add(byte);
    return count;
  }
  int_type overflow(int_type byte) override {
    add(traits_type::to_char_type(byte));
    return traits_type::not_eof(byte);
  }

 private:
  /// FNV-1a.
  void add(char byte) { hash_ = (hash_ ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3; }

  std::uint64_t hash_ = 0xcbf29ce484222325;
};

}  // namespace

void require_same_graph(Ranks& ranks, const Graph& graph) {
  HashingBuffer buffer;
  std::ostream stream(&buffer);
  save(graph, stream);
  ranks.require_same("their graphs: in the ops, the seed, the optimizer or the parameters' values",
                     buffer.hash());
}

void require_same_fit(Ranks& ranks, const Dataset& data, const FitOptions& options) {
  const std::string text = absl::StrJoin(
      std::tuple(data.size(), options.validation.size(), options.batch_size, options.epochs,
                 options.until_epoch.value_or(-1), options.shuffle, options.drop_last,
                 options.metrics.size(), options.early_stopping.has_value()),
      ",");
  ranks.require_same("the options of their fits, or in the size of their data",
                     static_cast<std::uint32_t>(absl::ComputeCrc32c(text)));
}

}  // namespace gradgraph
