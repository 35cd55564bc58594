// Gangs on a simulated machine.

#include <set>
#include <string>

#include "helpers.hpp"
#include "simulator/machine.hpp"

namespace cooperation_test {
namespace {

std::string gpu_of_rank(const gang& ranks) {
  ranks.barrier();
  return drover::this_task::gpu().value().uuid;
}

}  // namespace

TEST_CASE("each rank has a GPU of its own, unless ranks may share") {
  const simulator::machine machine({.cards = {{}, {}}});
  process_pool pool{{.workers = GENERATE(3U, 4U), .devices = "gpu"}};
  for (int turn = 0; turn != 2; ++turn) {  // with new workers, and then with idle ones
    const std::vector<std::string> used = launch<gpu_of_rank>(pool, {}).get();
    REQUIRE(used.size() == 2);
    CHECK(used[0] != used[1]);
    CHECK(launch<gpu_of_rank>(pool, {.size = 3, .own_gpu = false}).get().size() == 3);
  }
  CHECK_THROWS_WITH(launch<gpu_of_rank>(pool, {.size = 3}), ContainsSubstring("own_gpu = false"));
}

}  // namespace cooperation_test
