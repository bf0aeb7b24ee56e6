// Hash tables that stay valid after a failed allocation, unlike Abseil's. Not installed.
#pragma once

#include <absl/container/hash_container_defaults.h>

#include <unordered_map>
#include <unordered_set>

namespace gradgraph {

template <class Key, class Mapped>
using HashMap = std::unordered_map<Key, Mapped, absl::DefaultHashContainerHash<Key>,
                                   absl::DefaultHashContainerEq<Key>>;

template <class Key>
using HashSet =
    std::unordered_set<Key, absl::DefaultHashContainerHash<Key>, absl::DefaultHashContainerEq<Key>>;

}  // namespace gradgraph
