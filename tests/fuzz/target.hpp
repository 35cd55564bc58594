#pragma once

// libFuzzer's entry points, for the one source of each target. An exception that a target does not
// catch is a failure, as is an allocation over the limit that ./run sets.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/text.hpp>

namespace fuzz {

/// Sound inputs, from which the corpus grows.
std::vector<std::string> seeds();

void test(std::string_view input);

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::printf("broken property: %s\n", property);
  std::fflush(stdout);
  std::abort();
}

}  // namespace fuzz

// NOLINTBEGIN(misc-definitions-in-headers): libFuzzer needs them emitted
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* folder = std::getenv("DROVER_FUZZ_SEEDS")) {
    int count = 0;
    for (const std::string& seed : fuzz::seeds()) {
      std::ofstream(drover::detail::concat(folder, "/seed-", count++), std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::test({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(misc-definitions-in-headers)
