#pragma once

// The C++ end of the conversation with the suite, which side.py describes.

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bench {

using arguments = std::span<const std::string>;
using figures = std::vector<double>;

/// The warm-up looks at all of its output. A timed round looks at enough to show that it was made.
enum class round : std::uint8_t { warm_up, timed };

/// One contestant in one case. Defining one makes it known to `main`.
struct side {
  using function = void (*)(arguments);

  side(const char* name, function run) noexcept { all().emplace(name, run); }

  static std::map<std::string, function>& all() {
    static std::map<std::string, function> sides;
    return sides;
  }
};

/// Plays each round that the suite asks for. What `play` keeps is still alive when the suite weighs
/// the process.
template <class Play>
void serve(std::string_view setting, Play play) {
  std::cout << setting << '\n' << std::flush;
  std::cout.precision(9);
  for (std::string line; std::getline(std::cin, line);) {
    for (const double figure : figures{play(line == "timed" ? round::timed : round::warm_up)}) {
      std::cout << figure << ' ';
    }
    std::cout << '\n' << std::flush;
  }
}

inline void check(bool holds, const char* expectation) {
  if (!holds) throw std::runtime_error(std::string("wrong output: expected ") + expectation);
}

/// A path for a round's results, which the suite deletes after the side has ended.
inline std::filesystem::path new_folder() {
  static int made = 0;
  const char* const all = std::getenv("BENCH_RESULTS");  // NOLINT(concurrency-mt-unsafe)
  if (all == nullptr) throw std::runtime_error("BENCH_RESULTS must name an empty folder");
  return std::filesystem::path(all) / std::to_string(made++);
}

class stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Items a second, over at least half a second. `pass` returns how many it got through.
template <class Pass>
double rate(Pass pass) {
  const stopwatch watch;
  std::int64_t items = 0;
  while (watch.seconds() < 0.5) items += pass();
  return static_cast<double>(items) / watch.seconds();
}

/// The workers or threads that a side may use, as in serve.py.
inline int cpus() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  return std::clamp(CPU_COUNT(&allowed), 1, 4);
}

inline std::string counted(std::int64_t count, const std::string& thing) {
  return std::to_string(count) + ' ' + thing + (count == 1 ? "" : "s");
}

}  // namespace bench
