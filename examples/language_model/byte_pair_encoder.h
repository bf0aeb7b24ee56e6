// Byte-pair encoding (BPE) of one word, with the vocabulary of a byte-level tokenizer.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "files.h"

namespace language_model {

using TokenIds = std::vector<int>;

class BytePairEncoder {
 public:
  /// `model` is the member of that name in tokenizer.json.
  explicit BytePairEncoder(const Json& model);

  /// Appends the word's tokens. A byte that the vocabulary lacks becomes the unknown token, or is
  /// skipped if there is none.
  void encode(std::string_view word, TokenIds& ids) const;
  /// Empty for an id that is not in the vocabulary.
  std::string decode(int id) const;

 private:
  struct Merge {
    int rank;
    int merged_id;
  };

  int get_id(const std::string& token) const;
  const Merge* find_merge(int left_id, int right_id) const;
  void append_merged(TokenIds symbols, TokenIds& ids) const;

  /// Tokens are written as in the files, with a printable character for each byte.
  std::unordered_map<std::string, int> ids_;
  std::unordered_map<int, std::string> tokens_;
  std::array<std::optional<int>, 256> byte_ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  /// Whether a word that is a token is taken as it is.
  bool ignores_merges_;
};

}  // namespace language_model
