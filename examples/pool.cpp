// The process pool alone: results in the order they finish, and a crash that costs one task.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <vector>

#include <drover/pool.hpp>

namespace {

struct census {
  std::int64_t below = 0;
  std::int64_t primes = 0;
};

census count_primes(std::int64_t below) {
  if (below < 0) {
    std::cerr << "cannot count below " << below << '\n';
    std::abort();
  }
  std::vector<bool> composite(static_cast<std::size_t>(below));
  census result{.below = below};
  for (std::size_t n = 2; n < composite.size(); ++n) {
    if (composite[n]) continue;
    ++result.primes;
    for (std::size_t multiple = n * n; multiple < composite.size(); multiple += n)
      composite[multiple] = true;
  }
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  drover::init(argc, argv);
  drover::process_pool pool{{.workers = 2}};

  const std::vector<std::int64_t> limits{10'000'000, -1, 1'000, 100'000};
  for (auto& done : drover::as_completed(pool.map<count_primes>(limits))) {
    try {
      const census result = done.get();
      std::cout << result.primes << " primes below " << result.below << '\n';
    } catch (const drover::task_error& e) {
      std::cout << e.what() << '\n';
    }
  }
}
