// What the mutator must know of each file format.
#pragma once

#include <google/protobuf/message.h>

#include <span>

namespace fuzz {

using google::protobuf::Message;

struct Format {
  std::string_view reader;
  std::string_view extension;
  /// The message that a file holds. Null if it holds none.
  const Message* prototype = nullptr;
  /// The fields that give values their names, and those that refer to them, as "Message.field".
  std::vector<std::string_view> definitions{};
  std::vector<std::string_view> references{};
  /// Makes redundant parts of a file consistent again, such as a tensor's sizes and
  /// its elements. It is called on every message of the file, the innermost first.
  void (*repair)(Message&) = nullptr;

  /// Null if the bytes are no such message.
  std::unique_ptr<Message> parse(std::string_view bytes) const;
  /// A .gg file gets the right counts and checksums.
  std::string print(const Message& message) const;
};

std::span<const Format> get_formats();
/// Throws if there is no such reader.
const Format& get_format(std::string_view reader);

}  // namespace fuzz
