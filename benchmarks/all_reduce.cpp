// The time that two ranks take to sum floats in their private memory. gloo_all_reduce.py runs this
// beside torch.distributed.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <exception>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

#include <drover/pool.hpp>

namespace {

constexpr std::size_t rounds = 15;

/// Microseconds a call, in each round after one to warm up. The slower rank's time counts.
std::vector<double> time_calls(const drover::gang& ranks, std::size_t bytes, int calls) {
  std::vector<float> values(bytes / sizeof(float));
  std::vector<double> times;
  const auto pattern = [](std::size_t i) { return static_cast<float>(i % 251); };
  for (std::size_t round = 0; round <= rounds; ++round) {
    for (std::size_t i = 0; i != values.size(); ++i) {
      values[i] = pattern(i) * static_cast<float>(ranks.rank() + 1);
    }
    ranks.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call != calls; ++call) ranks.all_reduce(values);
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    if (round > 0) times.push_back(taken.count() / calls);

    // The first call gives three times the pattern, and each later one doubles it exactly.
    const float scale = std::ldexp(3.0F, calls - 1);
    for (std::size_t i = 0; i != values.size(); ++i) {
      if (values[i] != pattern(i) * scale) throw std::runtime_error("a sum is wrong");
    }
  }
  ranks.all_reduce(times, drover::reduction::max);
  return times;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  drover::process_pool pool{{.workers = 2, .devices = "cpu"}};
  std::cout << "A two-rank all-reduce of float32: the median of " << rounds
            << " rounds, and their range\n";
  for (const auto& [bytes, calls] :
       {std::pair{4UL << 10U, 100}, {1UL << 20U, 20}, {64UL << 20U, 2}}) {
    std::vector times = drover::launch<time_calls>(pool, {.size = 2}, bytes, calls).get().front();
    std::ranges::sort(times);
    std::cout << std::setw(10) << bytes << " bytes " << std::fixed << std::setprecision(1)
              << std::setw(10) << times[rounds / 2] << " us (" << times.front() << " to "
              << times.back() << ")\n";
  }
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
