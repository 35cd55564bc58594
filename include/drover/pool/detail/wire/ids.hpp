#pragma once

// The few words of the protocol that code outside the pool's machinery needs too.

#include <cstdint>

namespace drover::detail {

using worker_id = std::uint64_t;
using task_id = std::uint64_t;
/// The parent's record that one worker holds one resource.
using loan_id = std::uint64_t;

namespace protocol {
enum class answer : std::uint8_t { done, closed, timed_out, stopped, no_memory, refused };
}

}  // namespace drover::detail
