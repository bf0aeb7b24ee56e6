// The byte-level BPE tokenizer of a Hugging Face model directory.
#pragma once

#include <memory>

#include "byte_pair_encoder.h"

namespace language_model {

/// One thread may use it at a time.
class Tokenizer {
 public:
  /// `definition` has the contents of tokenizer.json. Throws if it uses an unsupported feature.
  explicit Tokenizer(const Json& definition);
  /// Reads tokenizer.json, or else GPT-2's vocab.json and merges.txt.
  static Tokenizer load(const std::filesystem::path& directory);
  Tokenizer(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// Added tokens such as <|im_start|> are recognized in `text`, and those of the definition's
  /// template surround the result. Throws unless `text` is UTF-8.
  TokenIds encode(std::string_view text) const;
  /// The token's bytes, which may begin or end inside a UTF-8 sequence.
  std::string decode(int id) const;

 private:
  struct Pipeline;

  std::unique_ptr<const Pipeline> pipeline_;
};

/// Removes and returns the text in `bytes`, with U+FFFD for each invalid sequence. Unless
/// `is_final`, a sequence that more bytes could complete stays in `bytes`.
std::string extract_utf8(std::string& bytes, bool is_final);

}  // namespace language_model
