// Encoding splits the text at added tokens, normalizes the rest, splits that into words with
// regular expressions, and encodes each word. ICU supplies the expressions and the Unicode tables.

#include "tokenizer.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uniset.h>
#include <unicode/utf8.h>

#include <functional>
#include <sstream>

namespace language_model {
namespace {

namespace fs = std::filesystem;
using TextVisitor = std::function<void(std::string_view)>;

/// ICU's offsets are 32-bit.
constexpr std::size_t max_text_bytes = std::size_t{1} << 30;
constexpr const char* gpt2_word_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

void check_status(UErrorCode status, const std::string& operation) {
  if (U_FAILURE(status) != 0) throw std::runtime_error(operation + ": " + u_errorName(status));
}

/// Advances `offset` past one code point, or past the longest prefix of one, and returns which.
bool skip_utf8_sequence(std::string_view text, std::size_t& offset) {
  UChar32 code_point = 0;
  U8_NEXT(text, offset, text.size(), code_point);  // NOLINT(bugprone-*)
  return code_point >= 0;
}

void require_supported(bool is_supported, const std::string& feature) {
  if (!is_supported)
    throw std::runtime_error(feature + " is not supported: only byte-level BPE tokenizers are");
}

/// Calls `visit(type, component)` for a component, or for each member of a sequence of them.
void for_each_component(const Json& component, const std::string& sequence_key,
                        const std::function<void(const std::string&, const Json&)>& visit) {
  if (component.is_null()) return;
  const std::string type = component.at("type");
  if (type != "Sequence") return visit(type, component);
  for (const Json& member : component.at(sequence_key))
    for_each_component(member, sequence_key, visit);
}

/// Restricts each property in `pattern` to the characters of Unicode 16, which is the version of
/// Hugging Face's regular expressions. ICU's is later.
std::string restrict_unicode_version(const std::string& pattern) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::UnicodeString input = icu::UnicodeString::fromUTF8(pattern);
  icu::RegexMatcher property(uR"(\\p\{[^\}]*\})", input, 0, status);
  std::string restricted;
  property.replaceAll(uR"([$0&&\\p{Age=16.0}])", status).toUTF8String(restricted);
  check_status(status, "cannot read the pattern " + pattern);
  return restricted;
}

/// Splits text into the matches of a pattern and the parts between them.
class RegexSplitter {
 public:
  explicit RegexSplitter(const std::string& pattern, std::uint32_t flags = 0) {
    UErrorCode status = U_ZERO_ERROR;
    matcher_ =
        std::make_unique<icu::RegexMatcher>(icu::UnicodeString::fromUTF8(pattern), flags, status);
    matcher_->setStackLimit(0, status);
    check_status(status, "cannot compile the pattern " + pattern);
  }

  void split(std::string_view text, const TextVisitor& visit) const {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUTextPointer input(utext_openUTF8(nullptr, text.data(), text.size(), &status));
    matcher_->reset(input.getAlias());
    std::size_t offset = 0;
    const auto visit_until = [&](std::size_t end) {
      if (end > offset) visit(text.substr(offset, end - offset));
      offset = end;
    };
    while (matcher_->find(status) != 0) {
      visit_until(matcher_->start64(status));
      visit_until(matcher_->end64(status));
    }
    check_status(status, "cannot split the text into words");
    visit_until(text.size());
  }

 private:
  std::unique_ptr<icu::RegexMatcher> matcher_;
};

/// Tokens that are matched literally, leftmost and then longest first.
class AddedTokens {
 public:
  void add(const std::string& content, int id) {
    if (content.empty()) return;
    auto& bucket = by_first_byte_[static_cast<unsigned char>(content[0])];
    bucket[content] = id;
  }

  /// Appends the id of each match, and calls `encode` for the non-empty parts between them.
  void split(std::string_view text, TokenIds& ids, const TextVisitor& encode) const {
    for (std::size_t offset = 0; offset < text.size();) {
      const auto& bucket = by_first_byte_[static_cast<unsigned char>(text[offset])];
      const auto match = std::ranges::find_if(
          bucket, [&](const auto& token) { return text.substr(offset).starts_with(token.first); });
      if (match == bucket.end()) {
        ++offset;
        continue;
      }
      if (offset > 0) encode(text.substr(0, offset));
      ids.push_back(match->second);
      text.remove_prefix(std::exchange(offset, 0) + match->first.size());
    }
    if (!text.empty()) encode(text);
  }

 private:
  /// In descending order, a token precedes its prefixes.
  std::array<std::map<std::string, int, std::greater<>>, 256> by_first_byte_;
};

/// Hugging Face's normalizer has the tables of Unicode 9, and leaves later characters as they are.
std::string normalize_to_nfc(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  static const icu::UnicodeSet known_characters(uR"([\p{Age=9.0}])", status);
  const icu::Normalizer2* normalizer = icu::Normalizer2::getNFCInstance(status);
  check_status(status, "cannot load the NFC tables");
  std::string normalized;
  icu::StringByteSink<std::string> sink(&normalized);
  icu::FilteredNormalizer2(*normalizer, known_characters)
      .normalizeUTF8(0, text, sink, nullptr, status);
  check_status(status, "cannot normalize the text");
  return normalized;
}

const Json& get_bpe_model(const Json& definition) {
  const Json& model = definition.at("model");
  const auto type = get_value<std::string>(model, "type", "BPE");
  require_supported(type == "BPE", "the model type " + type);
  for (const char* key : {"byte_fallback", "fuse_unk"})
    require_supported(!get_value(model, key, false), key);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"})
    require_supported(get_value<std::string>(model, key, "").empty(), key);
  require_supported(get_value(model, "dropout", 0.0) == 0, "dropout");
  return model;
}

/// The definition that GPT-2's older files stand for.
Json read_legacy_definition(const fs::path& directory) {
  const fs::path config_path = directory / "tokenizer_config.json";
  const Json config = fs::exists(config_path) ? read_json_file(config_path) : Json::object();
  const auto name = get_value<std::string>(config, "tokenizer_class", "GPT2Tokenizer");
  if (!name.starts_with("GPT2Tokenizer"))
    throw std::runtime_error("a " + name + " needs tokenizer.json");
  Json definition{
      {"model", {{"vocab", read_json_file(directory / "vocab.json")}, {"merges", Json::array()}}},
      {"pre_tokenizer",
       {{"type", "ByteLevel"},
        {"add_prefix_space", get_value(config, "add_prefix_space", false)}}}};
  std::istringstream lines(read_text_file(directory / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version"))
      definition["model"]["merges"].push_back(line);
  }
  if (const Json id = get_member(definition["model"]["vocab"], "<|endoftext|>"); !id.is_null())
    definition["added_tokens"].push_back({{"id", id}, {"content", "<|endoftext|>"}});
  for (const auto& [id, token] : get_member(config, "added_tokens_decoder").items()) {
    definition["added_tokens"].push_back(token);
    definition["added_tokens"].back()["id"] = std::stoi(id);
  }
  return definition;
}

}  // namespace

struct Tokenizer::Pipeline {
  struct PreTokenizer {
    std::optional<RegexSplitter> splitter;
    bool adds_prefix_space = false;
  };

  explicit Pipeline(const Json& definition) : encoder(get_bpe_model(definition)) {
    for_each_component(get_member(definition, "normalizer"), "normalizers",
                       [&](const std::string& type, const Json&) {
                         require_supported(type == "NFC", "the normalizer " + type);
                         uses_nfc = true;
                       });
    for (const Json& token : get_member(definition, "added_tokens")) parse_added_token(token);
    std::string last_type;
    for_each_component(get_member(definition, "pre_tokenizer"), "pretokenizers",
                       [&](const std::string& type, const Json& component) {
                         require_supported(last_type != "ByteLevel", type + " after ByteLevel");
                         pre_tokenizers.push_back(parse_pre_tokenizer(last_type = type, component));
                       });
    require_supported(last_type == "ByteLevel", "a pre_tokenizer without ByteLevel");
    for_each_component(get_member(definition, "post_processor"), "processors",
                       [&](const std::string& type, const Json& component) {
                         if (type == "TemplateProcessing") return parse_template(component);
                         require_supported(type == "ByteLevel", "the post_processor " + type);
                       });
  }

  void parse_added_token(const Json& token) {
    const std::string content = token.at("content");
    for (const std::string key : {"single_word", "lstrip", "rstrip"})
      require_supported(!get_value(token, key, false), key + " on an added token");
    if (get_value(token, "normalized", false)) {
      normalized_tokens.add(uses_nfc ? normalize_to_nfc(content) : content, token.at("id"));
    } else {
      raw_tokens.add(content, token.at("id"));
    }
    added_contents[token.at("id")] = content;
  }

  static PreTokenizer parse_pre_tokenizer(const std::string& type, const Json& component) {
    if (type == "Digits")
      return {RegexSplitter(get_value(component, "individual_digits", false) ? R"(\p{N})"
                                                                             : R"(\p{N}+)")};
    if (type == "Split") {
      require_supported(component.at("behavior") == "Isolated",
                        "the Split behavior " + component.at("behavior").dump());
      const Json& pattern = component.at("pattern");
      return {pattern.contains("Regex")
                  ? RegexSplitter(restrict_unicode_version(pattern.at("Regex")))
                  : RegexSplitter(pattern.at("String"), UREGEX_LITERAL)};
    }
    require_supported(type == "ByteLevel", "the pre_tokenizer " + type);
    PreTokenizer result{{}, get_value(component, "add_prefix_space", false)};
    if (get_value(component, "use_regex", true))
      result.splitter.emplace(restrict_unicode_version(gpt2_word_pattern));
    return result;
  }

  void parse_template(const Json& processor) {
    TokenIds* destination = &prefix_ids;
    for (const Json& item : processor.at("single")) {
      if (item.contains("Sequence")) {
        destination = &suffix_ids;
        continue;
      }
      const std::string name = item.at("SpecialToken").at("id");
      for (const int id : processor.at("special_tokens").at(name).at("ids"))
        destination->push_back(id);
    }
  }

  /// Applies the pre-tokenizers from `stage` on, and encodes the words.
  void encode_words(std::string_view text, std::size_t stage, TokenIds& ids) const {
    if (stage == pre_tokenizers.size()) return encoder.encode(text, ids);
    const auto& [splitter, adds_prefix_space] = pre_tokenizers[stage];
    std::string prefixed;
    if (adds_prefix_space && !text.starts_with(' ')) text = prefixed = " " + std::string(text);
    if (!splitter) return encode_words(text, stage + 1, ids);
    splitter->split(text, [&](std::string_view part) { encode_words(part, stage + 1, ids); });
  }

  BytePairEncoder encoder;
  /// These are matched before normalization, and after it.
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::unordered_map<int, std::string> added_contents;
  bool uses_nfc = false;
  std::vector<PreTokenizer> pre_tokenizers;
  TokenIds prefix_ids;
  TokenIds suffix_ids;
};

Tokenizer::Tokenizer(const Json& definition) : pipeline_(std::make_unique<Pipeline>(definition)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

Tokenizer Tokenizer::load(const fs::path& directory) {
  const fs::path path = directory / "tokenizer.json";
  if (!fs::exists(path) && fs::exists(directory / "vocab.json"))
    return parse_with_context(directory,
                              [&] { return Tokenizer(read_legacy_definition(directory)); });
  const Json definition = read_json_file(path);
  return parse_with_context(path, [&] { return Tokenizer(definition); });
}

TokenIds Tokenizer::encode(std::string_view text) const {
  if (text.size() > max_text_bytes) throw std::runtime_error("the text exceeds 1 GiB");
  for (std::size_t offset = 0; offset < text.size();) {
    if (const std::size_t start = offset; !skip_utf8_sequence(text, offset))
      throw std::runtime_error("invalid UTF-8 at byte offset " + std::to_string(start));
  }
  TokenIds ids = pipeline_->prefix_ids;
  pipeline_->raw_tokens.split(text, ids, [&](std::string_view raw) {
    const std::string normalized = pipeline_->uses_nfc ? normalize_to_nfc(raw) : std::string();
    pipeline_->normalized_tokens.split(
        pipeline_->uses_nfc ? normalized : raw, ids,
        [&](std::string_view part) { pipeline_->encode_words(part, 0, ids); });
  });
  ids.insert(ids.end(), pipeline_->suffix_ids.begin(), pipeline_->suffix_ids.end());
  return ids;
}

std::string Tokenizer::decode(int id) const {
  const auto added = pipeline_->added_contents.find(id);
  return added != pipeline_->added_contents.end() ? added->second : pipeline_->encoder.decode(id);
}

std::string extract_utf8(std::string& bytes, bool is_final) {
  std::string text;
  std::size_t start = 0;
  for (std::size_t end = 0; start < bytes.size(); start = end) {
    const bool is_valid = skip_utf8_sequence(bytes, end);
    if (!is_valid && !is_final && end == bytes.size()) break;
    text += is_valid ? bytes.substr(start, end - start) : "\xef\xbf\xbd";
  }
  bytes.erase(0, start);
  return text;
}

}  // namespace language_model
