// The time that two ranks take to sum floats in their private memory. The peer is in all_reduce.py.

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include <drover/pool.hpp>

#include "harness/side.hpp"

namespace {
namespace collectives {

/// Microseconds a call, after as many calls to warm up. The slower rank's time counts.
double time_calls(const drover::gang& ranks, std::size_t bytes, int calls) {
  std::vector<float> values(bytes / sizeof(float));
  const auto pattern = [](std::size_t i) { return static_cast<float>(i % 251); };
  double taken = 0;
  for (int pass = 0; pass != 2; ++pass) {
    for (std::size_t i = 0; i != values.size(); ++i) {
      values[i] = pattern(i) * static_cast<float>(ranks.rank() + 1);
    }
    ranks.barrier();
    const bench::stopwatch watch;
    for (int call = 0; call != calls; ++call) ranks.all_reduce(values);
    taken = watch.seconds() * 1e6 / calls;

    // The first call gives three times the pattern, and each later one doubles it exactly.
    const float scale = std::ldexp(3.0F, calls - 1);
    for (std::size_t i = 0; i != values.size(); ++i) {
      bench::check(values[i] == pattern(i) * scale, "the sum over the ranks");
    }
  }
  return ranks.all_reduce(taken, drover::reduction::max);
}

/// The arguments are the bytes and the calls.
void all_reduce(bench::arguments given) {
  drover::process_pool pool{{.workers = 2, .devices = "cpu"}};
  bench::serve("2 ranks", [&](bench::round) {
    return drover::launch<time_calls>(pool, {.size = 2}, std::stoul(given[0]), std::stoi(given[1]))
        .get()
        .front();
  });
}

const bench::side side("all_reduce", all_reduce);

}  // namespace collectives
}  // namespace
