#pragma once

// Loops that repeat one thing many times run in full only under `./dev test --long`.

#include <cstddef>
#include <cstdlib>

namespace support {

inline bool runs_long() { return std::getenv("DROVER_TEST_LONG") != nullptr; }

inline int rounds(int usually, int in_full) { return runs_long() ? in_full : usually; }

/// For a loop over the bytes of a file: one in eleven, or all.
inline bool is_sampled(std::size_t position) { return runs_long() || position % 11 == 0; }

}  // namespace support
