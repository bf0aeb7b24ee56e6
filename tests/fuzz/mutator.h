// Changes to a file that leave it well formed, so that they reach the ops behind the parser.
#pragma once

#include <map>
#include <random>

#include "formats.h"

namespace fuzz {

/// One value in a message. `index` is -1 unless the field is repeated.
struct FieldLocation {
  Message* message;
  const google::protobuf::FieldDescriptor* field;
  int index;
};

/// For formats that hold a message.
class Mutator {
 public:
  /// Mutations copy op names, attributes and other parts from `seeds`.
  Mutator(const Format& format, const std::vector<std::string>& seeds);

  void mutate(Message& file, std::uint32_t seed);
  /// Appends another file's nodes, of which one then reads a value of the first.
  void cross_over(Message& file, Message& other, std::uint32_t seed);

 private:
  template <class List>
  const auto& pick(const List& list) {
    return list[random_() % list.size()];
  }
  bool draw_one_in(std::uint32_t count) { return random_() % count == 0; }

  std::int64_t mutate_integer(std::int64_t value);
  std::string mutate_string(const FieldLocation& location,
                            const std::vector<FieldLocation>& locations);
  void mutate_value(const FieldLocation& location, const std::vector<FieldLocation>& locations);
  void mutate_equal_values(const FieldLocation& location,
                           const std::vector<FieldLocation>& locations);
  void enlarge_sizes(const std::vector<FieldLocation>& locations);
  void mutate_repeated_field(const FieldLocation& location);
  void add_value(const FieldLocation& sibling, const std::vector<FieldLocation>& locations);

  const Format& format_;
  std::vector<std::unique_ptr<Message>> seeds_;
  /// For each field, one location in the seeds for each of its distinct values.
  std::map<const google::protobuf::FieldDescriptor*, std::vector<FieldLocation>> seed_values_;
  std::minstd_rand random_;
};

}  // namespace fuzz
