// What a sweep costs for each trial that does nothing but report, at two sizes.
//
// Usage: bench_sweep_overhead [TRIALS]   (default 10000; the folder is made under TMPDIR)

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <stdexcept>
#include <string>

#include <drover/sweep.hpp>

namespace {

struct config {
  double x = 0;
};

void nothing(drover::trial& trial, config c) { trial.report("loss", c.x); }

/// Includes the pool's start, the journal, the event files, the spreadsheet and the report.
double measure(std::size_t trials) {
  const auto dir =
      std::filesystem::temp_directory_path() / ("drover-overhead-" + std::to_string(::getpid()));
  const auto configs = drover::random_search<config>(trials).uniform(&config::x, 0, 1);
  const auto start = std::chrono::steady_clock::now();
  drover::process_pool pool;
  const auto results =
      drover::sweep<nothing>(pool, configs, {.dir = dir, .minimize = "loss", .quiet = true});
  const double seconds = drover::seconds(std::chrono::steady_clock::now() - start).count();
  std::filesystem::remove_all(dir);
  if (!results.finished() || results.size() != trials) throw std::runtime_error(results.summary());
  std::printf("%7zu trials on %zu workers: %7.2f s, %.3f ms each\n", trials, pool.options().workers,
              seconds, 1000 * seconds / static_cast<double>(trials));
  return seconds;
}

}  // namespace

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  const std::size_t trials = argc > 1 ? std::stoul(argv[1]) : 10'000;
  if (trials < 10) throw std::runtime_error("give at least 10 trials");
  const double small = measure(trials / 10);
  const double large = measure(trials);
  std::printf("Ten times the trials took %.1f times as long.\n", large / small);
} catch (const std::exception& e) {
  std::fprintf(stderr, "sweep_overhead: %s\n", e.what());
  return 1;
}
