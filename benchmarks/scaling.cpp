// How time grows with the rows, tasks, workers, trials and epochs, whose number is each side's
// argument. The suite weighs the processes while they still hold their work.

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include <drover/drover.hpp>
#include <drover/sweep.hpp>

#include "harness/side.hpp"

namespace {
namespace scaling {

/// One shuffled epoch of rows of 256 bytes, the queue's start included.
void rows(bench::arguments given) {
  const std::int64_t count = std::stol(given[0]);
  const drover::writable_tensor draft = drover::arena{}.allocate<std::int32_t>({count, 64});
  const auto cells = draft.values<std::int32_t>();
  std::iota(cells.begin(), cells.end(), 0);
  drover::prefetch_queue batches{drover::rows(draft),
                                 {.batch_size = 256, .shuffle = true, .threads = bench::cpus()}};
  bench::serve(bench::counted(count, "row"), [&](bench::round) {
    const bench::stopwatch watch;
    std::int64_t sum = 0;
    for (auto [batch] : batches.epoch(0)) {
      const auto values = batch.values<std::int32_t>();
      for (std::size_t at = 63; at < values.size(); at += 64) sum += values[at] / 64;
    }
    bench::check(sum == count * (count - 1) / 2, "every row once");
    return watch.seconds();
  });
}

int twice(int n) { return 2 * n; }

/// A map of empty tasks, whose futures are all kept.
void tasks(bench::arguments given) {
  const int count = std::stoi(given[0]);
  drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()), .devices = "cpu"}};
  std::vector<drover::future<int>> outcomes;
  bench::serve(bench::counted(count, "task"), [&](bench::round) {
    const bench::stopwatch watch;
    outcomes = pool.map<twice>(std::views::iota(0, count));
    int n = 0;
    for (auto& outcome : outcomes) bench::check(outcome.get() == 2 * n++, "each task's result");
    return watch.seconds();
  });
}

int count_ranks(const drover::gang& all) { return all.all_reduce(1); }

/// Starting the workers, and one task on each at the same moment.
void workers(bench::arguments given) {
  const std::size_t count = std::stoul(given[0]);
  const bench::stopwatch watch;
  drover::process_pool pool{{.workers = count, .devices = "cpu"}};
  for (const int seen : drover::launch<count_ranks>(pool, {}).get()) {
    bench::check(std::cmp_equal(seen, count), "all workers at once");
  }
  bench::serve(given[0] + " workers", [taken = watch.seconds()](bench::round) { return taken; });
}

struct config {
  double x = 0;
};

void report_only(drover::trial& trial, config c) { trial.report("loss", c.x); }

void report_twice(drover::trial& trial, config c) {
  for ([[maybe_unused]] const int epoch : trial.epochs(2)) trial.report("loss", c.x);
}

/// A sweep of trials that only report, with its journal, event files, spreadsheet and report.
template <auto Function>
void trials(bench::arguments given) {
  const std::size_t count = std::stoul(given[0]);
  const auto configs = drover::random_search<config>(count).uniform(&config::x, 0, 1);
  drover::sweep_options options{.dir = bench::new_folder(), .minimize = "loss", .quiet = true};
  if (Function == report_twice) options.asha.emplace();
  const bench::stopwatch watch;
  drover::process_pool pool{{.workers = static_cast<std::size_t>(bench::cpus()), .devices = "cpu"}};
  const auto results = drover::sweep<Function>(pool, configs, options);
  const double taken = watch.seconds();
  bench::check(results.finished() && results.size() == count, "every trial to finish");
  for (const auto& trial : results) bench::check(trial.score == trial.config.x, "its own score");
  bench::check(!options.asha || results[count - 1].status == drover::trial_status::pruned,
               "the worst to be pruned");
  bench::serve(given[0] + " trials", [taken](bench::round) { return taken; });
}

void report_and_save(drover::trial& trial, int total) {
  int model = 0;
  trial.keep(model);
  for (const int epoch : trial.epochs(total)) {
    for (int i = 0; i != 10; ++i) trial.report("metric " + std::to_string(i), ++model);
    trial.report("loss", -epoch);
    trial.save();
  }
}

/// One trial that reports eleven metrics, has a new best model and saves, in every epoch.
void epochs(bench::arguments given) {
  const int count = std::stoi(given[0]);
  const bench::stopwatch watch;
  drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
  const auto results = drover::sweep<report_and_save>(
      pool, std::vector{count}, {.dir = bench::new_folder(), .minimize = "loss", .quiet = true});
  const double taken = watch.seconds();
  bench::check(results.best().epochs == count && results.best().score == 1 - count, "every epoch");
  bench::serve(given[0] + " epochs", [taken](bench::round) { return taken; });
}

const std::array sides{bench::side("scale_rows", rows),
                       bench::side("scale_tasks", tasks),
                       bench::side("scale_workers", workers),
                       bench::side("scale_trials", trials<report_only>),
                       bench::side("scale_asha_trials", trials<report_twice>),
                       bench::side("scale_epochs", epochs)};

}  // namespace scaling
}  // namespace
