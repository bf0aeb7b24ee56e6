#include "mutator.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cstring>
#include <set>

namespace fuzz {
namespace {

using Field = google::protobuf::FieldDescriptor;
using Reflection = google::protobuf::Reflection;
using FieldLocations = std::vector<FieldLocation>;

constexpr std::int64_t one = 1;
constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();
constexpr std::array<std::int64_t, 20> boundary_integers{
    15,        16,        17,        33,           64,
    255,       1000,      65536,     one << 20,    one << 24,
    one << 31, one << 32, one << 40, one << 47,    one << 48,
    one << 62, largest,   -largest,  -largest - 1, (one << 31) - 1};
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::array boundary_floats{
    0.0,  -0.0,  1.0,  -1.0,  0.5,      2.0,       1e-40,
    1e-9, 100.0, 1e10, -1e30, infinity, -infinity, std::numeric_limits<double>::quiet_NaN()};
/// Only the first few elements of a tensor are changed, so that large ones do not absorb most
/// mutations.
constexpr int max_mutated_elements = 6;

// Reflection has other functions for each type, and for repeated fields.
#define ACCESSORS(Type, Name)                                                                     \
  Type get(const FieldLocation& location, std::type_identity<Type>) {                             \
    const Reflection& reflection = *location.message->GetReflection();                            \
    return location.index < 0                                                                     \
               ? reflection.Get##Name(*location.message, location.field)                          \
               : reflection.GetRepeated##Name(*location.message, location.field, location.index); \
  }                                                                                               \
  void set(const FieldLocation& location, const Type& value) {                                    \
    const Reflection& reflection = *location.message->GetReflection();                            \
    if (location.index < 0) return reflection.Set##Name(location.message, location.field, value); \
    if (location.index == reflection.FieldSize(*location.message, location.field))                \
      return reflection.Add##Name(location.message, location.field, value);                       \
    reflection.SetRepeated##Name(location.message, location.field, location.index, value);        \
  }
ACCESSORS(bool, Bool)
ACCESSORS(std::int64_t, Int64)
ACCESSORS(std::uint32_t, UInt32)
ACCESSORS(std::uint64_t, UInt64)
ACCESSORS(std::int32_t, Int32)
ACCESSORS(float, Float)
ACCESSORS(double, Double)
ACCESSORS(std::string, String)

/// Calls `visit(std::type_identity<T>())` with the field's type, unless that is a message or an
/// enum.
template <class Visit>
void visit_type(const Field* field, const Visit& visit) {
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL: return visit(std::type_identity<bool>());
    case Field::CPPTYPE_INT32: return visit(std::type_identity<std::int32_t>());
    case Field::CPPTYPE_INT64: return visit(std::type_identity<std::int64_t>());
    case Field::CPPTYPE_UINT32: return visit(std::type_identity<std::uint32_t>());
    case Field::CPPTYPE_UINT64: return visit(std::type_identity<std::uint64_t>());
    case Field::CPPTYPE_FLOAT: return visit(std::type_identity<float>());
    case Field::CPPTYPE_DOUBLE: return visit(std::type_identity<double>());
    case Field::CPPTYPE_STRING: return visit(std::type_identity<std::string>());
    default: return;
  }
}

bool is_message(const FieldLocation& location) { return location.field->message_type() != nullptr; }
std::string get_string(const FieldLocation& location) {
  return get(location, std::type_identity<std::string>());
}

/// An index one past the end adds a message, as it adds any other value.
Message& get_message(const FieldLocation& location) {
  const Reflection& reflection = *location.message->GetReflection();
  if (location.index < 0) return *reflection.MutableMessage(location.message, location.field);
  return location.index == reflection.FieldSize(*location.message, location.field)
             ? *reflection.AddMessage(location.message, location.field)
             : *reflection.MutableRepeatedMessage(location.message, location.field, location.index);
}

void copy(const FieldLocation& from, const FieldLocation& to) {
  if (is_message(from)) {
    // One may lie inside the other.
    const std::string bytes = get_message(from).SerializePartialAsString();
    static_cast<void>(get_message(to).ParsePartialFromString(bytes));
  }
  visit_type(from.field, [&](auto type) { set(to, get(from, type)); });
}

/// Equal for equal values of one field.
std::string get_value_key(const FieldLocation& location) {
  std::string key = is_message(location) ? get_message(location).SerializePartialAsString() : "";
  visit_type(location.field, [&](auto type) { key = absl::StrCat(get(location, type)); });
  return key;
}

/// A message comes after its parts.
void append_locations(Message& message, FieldLocations& locations) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const Field* field : fields) {
    int end = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
    if (field->is_packable()) end = std::min(end, max_mutated_elements);
    for (FieldLocation location{&message, field, field->is_repeated() ? 0 : -1};
         location.index < end; ++location.index) {
      if (is_message(location)) append_locations(get_message(location), locations);
      locations.push_back(location);
    }
  }
}

FieldLocations collect_locations(Message& message) {
  FieldLocations locations;
  append_locations(message, locations);
  return locations;
}

bool is_in_fields(const FieldLocation& location, const std::vector<std::string_view>& fields) {
  return std::ranges::any_of(
      fields, [&](std::string_view name) { return location.field->full_name().ends_with(name); });
}

FieldLocations filter_by_fields(FieldLocations locations,
                                const std::vector<std::string_view>& fields) {
  std::erase_if(locations,
                [&](const FieldLocation& location) { return !is_in_fields(location, fields); });
  return locations;
}

void repair(const Format& format, Message& file) {
  if (format.repair == nullptr) return;
  for (const FieldLocation& location : collect_locations(file)) {
    if (is_message(location)) format.repair(get_message(location));
  }
  format.repair(file);
}

}  // namespace

Mutator::Mutator(const Format& format, const std::vector<std::string>& seeds) : format_(format) {
  std::set<std::pair<const Field*, std::string>> seen;
  for (const std::string& bytes : seeds) {
    if (seeds_.emplace_back(format.parse(bytes)) == nullptr) continue;
    for (const FieldLocation& location : collect_locations(*seeds_.back())) {
      if (seen.emplace(location.field, get_value_key(location)).second)
        seed_values_[location.field].push_back(location);
    }
  }
}

std::int64_t Mutator::mutate_integer(std::int64_t value) {
  if (draw_one_in(4)) return pick(boundary_integers);
  const auto small = static_cast<std::int64_t>(random_() % 9) - 3;
  return draw_one_in(3) ? value % (one << 62) + small : small;
}

std::string Mutator::mutate_string(const FieldLocation& location, const FieldLocations& locations) {
  if (is_in_fields(location, format_.references)) {
    const FieldLocations names = filter_by_fields(locations, format_.definitions);
    return names.empty() || draw_one_in(16) ? "" : get_string(pick(names));
  }
  std::string text = get_string(location);
  const auto seed_values = seed_values_.find(location.field);
  const bool is_data = location.field->type() == Field::TYPE_BYTES && text.size() % 4 == 0;
  if (seed_values != seed_values_.end() && !draw_one_in(is_data ? 1 + random_() % 2 : 8))
    return get_string(pick(seed_values->second));
  if (text.empty()) return "1";
  if (!is_data) {
    text[random_() % text.size()] =
        draw_one_in(2) ? pick(text) : static_cast<char>(random_() % 128);
    return text;
  }
  const std::size_t width = text.size() % 8 == 0 && !draw_one_in(4) ? 8 : 4;
  const std::int64_t number = mutate_integer(0);
  const auto real = static_cast<float>(pick(boundary_floats));
  std::memcpy(&text[random_() % (text.size() / width) * width],
              width == 4 && draw_one_in(2) ? static_cast<const void*>(&real) : &number, width);
  return text;
}

void Mutator::mutate_value(const FieldLocation& location, const FieldLocations& locations) {
  if (const auto seed_values = seed_values_.find(location.field);
      seed_values != seed_values_.end() && (is_message(location) || draw_one_in(5)))
    return copy(pick(seed_values->second), location);
  visit_type(location.field, [&]<class T>(std::type_identity<T> type) {
    if constexpr (std::is_same_v<T, std::string>) {
      set(location, mutate_string(location, locations));
    } else if constexpr (std::is_same_v<T, bool>) {
      set(location, !get(location, type));
    } else if constexpr (std::is_floating_point_v<T>) {
      set(location, static_cast<T>(pick(boundary_floats)));
    } else {
      set(location, static_cast<T>(mutate_integer(static_cast<std::int64_t>(get(location, type)))));
    }
  });
}

/// Gives all equal values the same new value, so that matching sizes or dtypes still match.
void Mutator::mutate_equal_values(const FieldLocation& location, const FieldLocations& locations) {
  if (is_message(location)) return mutate_value(location, locations);
  const std::string before = get_value_key(location);
  const bool in_any_field = draw_one_in(2);
  mutate_value(location, locations);
  for (const FieldLocation& other : locations) {
    const bool is_alike = in_any_field ? other.field->cpp_type() == location.field->cpp_type()
                                       : other.field == location.field;
    if (is_alike && get_value_key(other) == before) copy(location, other);
  }
}

/// An overflow needs several large numbers that still fit one another, and coverage does not lead
/// there.
void Mutator::enlarge_sizes(const FieldLocations& locations) {
  const std::int64_t large = one << pick(std::array{8, 12, 16, 20, 23, 24, 24, 31, 40, 47});
  const std::int64_t chosen = draw_one_in(3) ? 0 : random_() % 7;  // 0 is every size above 1.
  const Field* const whole_field = pick(locations).field;
  for (const FieldLocation& location : locations) {
    visit_type(location.field, [&]<class T>(std::type_identity<T> type) {
      if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        const bool is_size =
            location.field->name().starts_with("size") || location.field->name().starts_with("dim");
        const bool is_chosen =
            chosen == 0 ? get(location, type) > 1 : get(location, type) == static_cast<T>(chosen);
        if (is_size ? is_chosen : location.field == whole_field && draw_one_in(2))
          set(location, static_cast<T>(large));
      }
    });
  }
}

void Mutator::mutate_repeated_field(const FieldLocation& location) {
  const auto [message, field, index] = location;
  const Reflection& reflection = *message->GetReflection();
  if (index < 0 || draw_one_in(8)) return reflection.ClearField(message, field);
  const int size = reflection.FieldSize(*message, field);
  if (draw_one_in(3))
    return reflection.SwapElements(message, field, index, static_cast<int>(random_() % size));
  if (draw_one_in(2)) return copy(location, {message, field, size});
  for (int i = index; i + 1 < size; ++i) reflection.SwapElements(message, field, i, i + 1);
  reflection.RemoveLast(message, field);
}

/// Sets or extends any field of the message that contains `sibling`.
void Mutator::add_value(const FieldLocation& sibling, const FieldLocations& locations) {
  Message* message = sibling.message;
  const google::protobuf::Descriptor& type = *message->GetDescriptor();
  const Field* field = type.field(static_cast<int>(random_() % type.field_count()));
  const FieldLocation location{
      message, field,
      field->is_repeated() ? message->GetReflection()->FieldSize(*message, field) : -1};
  if (is_message(location)) get_message(location);
  visit_type(field, [&]<class T>(std::type_identity<T>) { set(location, T{}); });
  mutate_value(location, locations);
}

void Mutator::mutate(Message& file, std::uint32_t seed) {
  random_.seed(seed);
  do {
    const FieldLocations locations = collect_locations(file);
    if (locations.empty()) return;
    // A new name only breaks the references to the old one.
    FieldLocation location = pick(locations);
    if (is_in_fields(location, format_.definitions)) location = pick(locations);
    switch (random_() % 8) {
      case 0: add_value(location, locations); break;
      case 1: mutate_repeated_field(location); break;
      case 4: enlarge_sizes(locations); break;
      case 2:
      case 3: mutate_equal_values(location, locations); break;
      default: mutate_value(location, locations);
    }
  } while (draw_one_in(4));
  if (!draw_one_in(16)) repair(format_, file);
}

void Mutator::cross_over(Message& file, Message& other, std::uint32_t seed) {
  random_.seed(seed);
  const FieldLocations names = filter_by_fields(collect_locations(file), format_.definitions);
  const FieldLocations references = filter_by_fields(collect_locations(other), format_.references);
  const std::string prefix = absl::StrCat("j", random_() % 100);
  for (const FieldLocations& locations :
       {filter_by_fields(collect_locations(other), format_.definitions), references}) {
    for (const FieldLocation& location : locations) {
      if (!get_string(location).empty()) set(location, prefix + get_string(location));
    }
  }
  if (!names.empty() && !references.empty()) set(pick(references), get_string(pick(names)));
  file.MergeFrom(other);
  repair(format_, file);
}

}  // namespace fuzz
