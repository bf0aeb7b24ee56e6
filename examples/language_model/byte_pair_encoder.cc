#include "byte_pair_encoder.h"

#include <numeric>
#include <queue>

namespace language_model {
namespace {

/// A visible Latin-1 character stands for its own byte, and the other bytes take the code points
/// from 256 on, in order.
struct ByteAlphabet {
  ByteAlphabet() {
    for (int byte = 0, next_substitute = 256; byte < 256; ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const int code = is_visible ? byte : next_substitute++;
      characters[byte] = code < 0x80 ? std::string(1, static_cast<char>(code))
                                     : std::string{static_cast<char>(0xc0 | code >> 6),
                                                   static_cast<char>(0x80 | (code & 0x3f))};
      bytes[characters[byte]] = static_cast<char>(byte);
    }
  }

  /// In UTF-8.
  std::array<std::string, 256> characters;
  std::unordered_map<std::string, char> bytes;
};

const ByteAlphabet& get_alphabet() {
  static const ByteAlphabet alphabet;
  return alphabet;
}

std::uint64_t make_pair_key(std::uint32_t left_id, std::uint32_t right_id) {
  return std::uint64_t{left_id} << 32 | right_id;
}

/// A merge is written as ["left", "right"], or as "left right".
std::pair<std::string, std::string> parse_merge(const Json& merge) {
  if (merge.is_array()) return {merge.at(0), merge.at(1)};
  const auto text = merge.get<std::string>();
  const std::size_t space = text.find(' ');
  if (space == std::string::npos)
    throw std::runtime_error("the merge " + merge.dump() + " is not two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

BytePairEncoder::BytePairEncoder(const Json& model)
    : ignores_merges_(get_value(model, "ignore_merges", false)) {
  for (const auto& [token, id] : model.at("vocab").items()) {
    if (!id.is_number_unsigned() || id > std::numeric_limits<int>::max())
      throw std::runtime_error("the token " + Json(token).dump() + " has the invalid id " +
                               id.dump());
    ids_[token] = id;
    tokens_[id] = token;
  }
  const auto unknown = get_value<std::string>(model, "unk_token", "");
  for (int byte = 0; byte < 256; ++byte) {
    const std::string& character = get_alphabet().characters[byte];
    if (ids_.contains(character) || !unknown.empty())
      byte_ids_[byte] = get_id(ids_.contains(character) ? character : unknown);
  }
  int rank = 0;
  for (const Json& merge : model.at("merges")) {
    const auto [left, right] = parse_merge(merge);
    merges_[make_pair_key(get_id(left), get_id(right))] = {rank++, get_id(left + right)};
  }
}

int BytePairEncoder::get_id(const std::string& token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end())
    throw std::runtime_error("the vocabulary lacks the token '" + token + "'");
  return found->second;
}

const BytePairEncoder::Merge* BytePairEncoder::find_merge(int left_id, int right_id) const {
  const auto found = merges_.find(make_pair_key(left_id, right_id));
  return found == merges_.end() ? nullptr : &found->second;
}

void BytePairEncoder::encode(std::string_view word, TokenIds& ids) const {
  if (ignores_merges_) {
    std::string token;
    for (const unsigned char byte : word) token += get_alphabet().characters[byte];
    if (const auto found = ids_.find(token); found != ids_.end())
      return ids.push_back(found->second);
  }
  TokenIds symbols;
  for (const unsigned char byte : word) {
    if (const std::optional<int> id = byte_ids_[byte]) symbols.push_back(*id);
  }
  append_merged(std::move(symbols), ids);
}

/// Applies the merge of the lowest rank, leftmost first, until none applies. The symbols are a
/// linked list and the candidates a heap, so that a word of n bytes takes O(n log n).
void BytePairEncoder::append_merged(TokenIds symbols, TokenIds& ids) const {
  constexpr int removed = -1;
  const auto count = static_cast<int>(symbols.size());
  std::vector<int> previous(count);
  std::vector<int> next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto find_merge_at = [&](int index) {
    return index >= 0 && next[index] < count ? find_merge(symbols[index], symbols[next[index]])
                                             : nullptr;
  };
  using Candidate = std::pair<int, int>;  // A merge's rank, and the index of its left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto add_candidate = [&](int index) {
    if (const Merge* merge = find_merge_at(index)) candidates.emplace(merge->rank, index);
  };
  for (int index = 0; index < count; ++index) add_candidate(index);
  while (!candidates.empty()) {
    const auto [rank, index] = candidates.top();
    candidates.pop();
    const Merge* merge = find_merge_at(index);
    if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge changed the pair.
    symbols[index] = merge->merged_id;
    symbols[next[index]] = removed;
    next[index] = next[next[index]];
    if (next[index] < count) previous[next[index]] = index;
    add_candidate(previous[index]);
    add_candidate(index);
  }
  for (int index = 0; index < count; index = next[index]) ids.push_back(symbols[index]);
}

std::string BytePairEncoder::decode(int id) const {
  const auto found = tokens_.find(id);
  if (found == tokens_.end()) return {};
  const std::string& token = found->second;
  std::string bytes;
  for (std::size_t offset = 0; offset < token.size();) {
    const std::size_t length = (token[offset] & 0x80) == 0 ? 1 : 2;
    const auto byte = get_alphabet().bytes.find(token.substr(offset, length));
    if (byte == get_alphabet().bytes.end()) return token;  // It is plain text.
    bytes += byte->second;
    offset += length;
  }
  return bytes;
}

}  // namespace language_model
