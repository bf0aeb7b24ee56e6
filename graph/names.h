// Name validation and spelling suggestions. Not installed.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace gradgraph {

/// Starts the name of a variable that was given none: "%12".
inline constexpr char unnamed_prefix = '%';

/// Throws unless `name` is UTF-8 (protobuf could not read it back otherwise), is not empty and
/// does not start with `unnamed_prefix`.
void check_name(std::string_view name);

/// "; did you mean 'a' or 'b'?" for the names nearest to `misspelled`, or "" if none is close.
std::string format_suggestions(std::string_view misspelled,
                               std::span<const std::string_view> names);

}  // namespace gradgraph
