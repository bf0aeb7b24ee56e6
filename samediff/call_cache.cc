#include "samediff/call_cache.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <list>
#include <mutex>

#include "graph/body.h"
#include "graph/operand.h"

namespace gradgraph::samediff {
namespace {

constexpr std::size_t max_cached_calls = 256;

struct CachedCall {
  bool matches(const Entry& requested, std::span<const Tensor> inputs,
               const OpArguments& given) const {
    const auto same_attribute = [](const NamedAttribute& a, const NamedAttribute& b) {
      return a.name == b.name && a.value == b.value;
    };
    const auto same_bits = [](double a, double b) {
      return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
    };
    const auto is_unchanged = [&](const auto& read) {
      return std::memcmp(read.second.data(), inputs[read.first].data(), read.second.byte_count()) ==
             0;
    };
    return entry == &requested && std::ranges::equal(types, inputs, {}, {}, &Tensor::type) &&
           arguments.integers == given.integers &&
           std::ranges::equal(arguments.floats, given.floats, same_bits) &&
           arguments.flags == given.flags &&
           std::ranges::equal(arguments.attributes, given.attributes, same_attribute) &&
           std::ranges::all_of(values_read, is_unchanged);
  }

  const Entry* entry;
  OpArguments arguments;
  TensorTypes types{};
  /// The inputs whose values, and not just types, determined the graph's structure.
  std::vector<std::pair<std::size_t, Tensor>> values_read{};
  std::shared_ptr<const PreparedCall> call{};
};

CachedCall prepare(const Entry& entry, std::span<const Tensor> inputs,
                   const OpArguments& arguments) {
  // No two graphs share a seed, so a call that is prepared again does not repeat its draws.
  static std::atomic<std::uint64_t> next_seed;
  CachedCall cached{&entry, arguments};
  Graph graph(next_seed++);
  Variables placeholders;
  for (const Tensor& input : inputs) {
    cached.types.push_back(input.type());
    placeholders.push_back(graph.placeholder("input" + std::to_string(placeholders.size()),
                                             input.dtype(), input.shape()));
  }
  const LocationScope no_line(no_location());
  const Variables results =
      entry.build({placeholders, arguments, [&](std::size_t i) {
                     return cached.values_read.emplace_back(i, inputs[i].clone()).second;
                   }});
  cached.call = std::make_shared<const PreparedCall>(placeholders, results, get_types(results),
                                                     Executor(graph));
  return cached;
}

}  // namespace

std::shared_ptr<const PreparedCall> get_prepared_call(const Entry& entry,
                                                      std::span<const Tensor> inputs,
                                                      const OpArguments& arguments) {
  static std::mutex mutex;
  static auto& recent_calls = *new std::list<CachedCall>;
  std::unique_lock lock(mutex);
  const auto found = std::ranges::find_if(recent_calls, [&](const CachedCall& cached) {
    return cached.matches(entry, inputs, arguments);
  });
  if (found != recent_calls.end()) {
    recent_calls.splice(recent_calls.begin(), recent_calls, found);
    return found->call;
  }
  lock.unlock();
  CachedCall cached = prepare(entry, inputs, arguments);
  lock.lock();
  if (recent_calls.size() == max_cached_calls) recent_calls.pop_back();
  return recent_calls.emplace_front(std::move(cached)).call;
}

}  // namespace gradgraph::samediff
