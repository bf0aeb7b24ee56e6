// The tests replace operator new, so that they can count allocations and make them fail. Tensors
// and arenas come with a shared_ptr's control block, so those are seen too.
#pragma once

#include <functional>

/// Runs `action`. Each allocation on any thread first calls `should_succeed` with the caller's
/// address, and fails if that returns false. `should_succeed` must not allocate.
void watch_allocations(const std::function<bool(const void* caller)>& should_succeed,
                       const std::function<void()>& action);
