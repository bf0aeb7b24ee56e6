// A parameter type for lists.
#pragma once

#include <initializer_list>
#include <span>

namespace gradgraph {

/// A span that also accepts a braced list, so passing one allocates nothing. Do not store it.
template <class T>
class ListView : public std::span<const T> {
 public:
  ListView() = default;
  ListView(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
  template <class Range>
    requires std::is_convertible_v<const Range&, std::span<const T>>
  ListView(const Range& items) : std::span<const T>(items) {}
};

}  // namespace gradgraph
