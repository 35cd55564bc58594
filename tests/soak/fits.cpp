// Fits with TPE and with a population, one after another on one pool. Copies of this program join
// each at random moments, and are killed. Every fit must give what it does alone and unbroken, and
// leave nothing behind in this process.
//
// Usage: GLIBC_TUNABLES=glibc.malloc.tcache_count=0 soak_fits FOLDER SECONDS SEED

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <future>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <torch/torch.h>

#include <drover/fit.hpp>
#include <drover/os/on_release.hpp>

#include "usage.hpp"

namespace soak {

// Fields have names only in a type with linkage.
struct config {  // NOLINT(misc-use-internal-linkage)
  double lr = 0;
  double dropout = 0;
};

namespace {

namespace fs = std::filesystem;
using drover::detail::fail;
using results = drover::fit_results<config>;

constexpr std::size_t searched = 24;
constexpr std::int64_t kib = 1024;

drover::learner make(config c) {
  namespace nn = torch::nn;
  const nn::Sequential net(nn::Linear(8, 24), nn::GELU(), nn::Dropout(c.dropout),
                           nn::Linear(24, 1));
  return {net,
          drover::loss::mse,
          {.lr = c.lr, .epochs = 9, .batch_size = 8, .save_every = drover::seconds(0.05)}};
}

/// The fit of one round. Even rounds have TPE and ASHA, and odd ones a population.
class job {
 public:
  explicit job(std::uint64_t round) : round_(round) {
    torch::manual_seed(round);
    x_ = torch::randn({6000, 8});
    y_ = x_.sin().sum(1) + torch::randn({6000});
  }

  results run(drover::process_pool<>& pool, const fs::path& dir) const {
    const auto space = drover::search_space<config>{}
                           .log_uniform(&config::lr, 1e-4, 0.03)
                           .uniform(&config::dropout, 0, 0.4);
    if (has_population()) {
      return fit(pool, drover::pbt{space, {.members = 6, .interval = 3, .seed = round_}},
                 {.dir = dir});
    }
    return fit(pool, drover::tpe{space, {.trials = searched, .seed = round_}},
               {.dir = dir, .asha = drover::asha{.first_rung = 1, .reduction = 2}});
  }

  /// Throws `error` unless these are the results of an unbroken run in `dir`. TPE's choices depend
  /// on the order of its results, so that run takes them as a list, and prunes none.
  void check(const results& got, drover::process_pool<>& pool, const fs::path& dir) const {
    if (!got.finished()) fail("it did not finish. ", got.summary());
    std::vector<config> configs(got.size());
    for (const auto& each : got) configs.at(each.number) = each.config;
    const results alone = has_population() ? run(pool, dir) : fit(pool, configs, {.dir = dir});
    if (got.size() != (has_population() ? alone.size() : searched)) fail("trials are missing");

    for (std::size_t rank = 0; rank != got.size(); ++rank) {
      const auto& trial = got[rank];
      const auto twin = std::ranges::find(alone, trial.number, &results::value_type::number);
      std::map<int, double> expected = twin->metrics.at("val_loss");
      if (trial.stopped_by == drover::stop_reason::asha) {
        expected.erase(expected.upper_bound(trial.epochs), expected.end());
      }
      if (trial.metrics.at("val_loss") != expected) fail("trial ", trial.number, " is wrong");
      const auto twin_rank = static_cast<std::size_t>(twin - alone.begin());
      if (trial.epochs == twin->epochs &&
          !got.model(rank).predict(x_).equal(alone.model(twin_rank).predict(x_))) {
        fail("the model of trial ", trial.number, " is wrong");
      }
    }
  }

  [[nodiscard]] bool has_population() const { return round_ % 2 == 1; }

 private:
  results fit(drover::process_pool<>& pool, auto search, drover::sweep_options options) const {
    options.quiet = true;
    const auto data = drover::cross_validation(
        drover::rows(drover::to_shared({}, x_), drover::to_shared({}, y_)), {.folds = 3});
    return drover::fit<make>(pool, search, data, options);
  }

  std::uint64_t round_;
  torch::Tensor x_;
  torch::Tensor y_;
};

drover::pool_options one_worker() {
  return {.workers = 1, .threads_per_worker = 1, .devices = "cpu"};
}

/// Starts one copy after another, and kills each within four seconds. It returns how many it
/// killed, and throws `error` if one fails.
int join_and_die(const std::stop_token& stop, const fs::path& dir, std::uint64_t round,
                 drover::generator random) {
  std::array<std::string, 4> words{"soak_fits", "copy", dir.string(), concat(round)};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(),
                                       words[3].data(), nullptr};
  int kills = 0;
  while (!stop.stop_requested()) {
    pid_t copy = 0;
    if (::posix_spawn(&copy, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ) != 0) {
      fail("could not start a copy");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(random.below(4000)));
    ::kill(copy, SIGKILL);
    int status = 0;
    drover::detail::uninterrupted([&] { return ::waitpid(copy, &status, 0); });
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
      ++kills;
    } else if (status != 0) {
      fail("a copy ended with the status ", status);
    }
  }
  return kills;
}

struct tally {
  std::size_t trials = 0;
  std::size_t pruned = 0;
  std::size_t forks = 0;
  std::size_t taken_over = 0;  ///< counted under TPE, where no trial pauses
  int shared_populations = 0;  ///< those in which a second copy trained
  int kills = 0;
};

void play_round(drover::process_pool<>& pool, const fs::path& dir, std::uint64_t round,
                drover::generator& random, tally& done) {
  const job work(round);
  std::array<std::future<int>, 2> copies;
  const results got = [&] {
    std::stop_source ended;
    const auto stop = drover::detail::on_release([&] { ended.request_stop(); });
    for (std::future<int>& each : copies) {
      each = std::async(std::launch::async, join_and_die, ended.get_token(), dir / "shared", round,
                        drover::generator(random()));
    }
    return work.run(pool, dir / "shared");
  }();
  for (std::future<int>& each : copies) done.kills += each.get();
  work.check(got, pool, dir / "alone");
  for (const auto& each : got) {
    ++done.trials;
    if (each.stopped_by == drover::stop_reason::asha) ++done.pruned;
    if (each.parent) ++done.forks;
    if (!work.has_population() && each.attempts > 1) ++done.taken_over;
  }
  if (work.has_population() &&
      read_text(dir / "shared/journal/shard-1.log").find("\"progress\"") != std::string::npos) {
    ++done.shared_populations;
  }
  fs::remove_all(dir);
}

struct column {
  std::int64_t value;
  std::int64_t slack = 0;  ///< how far it may rise, however long the run
};

std::map<std::string, column> measure() {
  wait_until_idle();
  usage own;
  own.add(::getpid());
  usage children;
  children.add_descendants(::getpid());
  return {{"heap KiB", {heap_bytes() / kib, 64}},
          {"fds", {own.descriptors}},
          {"threads", {own.threads}},
          {"memfd KiB", {memory_file_bytes() / kib}},
          {"children", {children.processes}},
          {"their RAM KiB", {children.memory / kib, 4096}},
          {"their fds", {children.descriptors}},
          {"their threads", {children.threads}}};
}

void run(const fs::path& dir, std::chrono::seconds length, std::uint64_t seed) {
  const auto end = std::chrono::steady_clock::now() + length;
  drover::process_pool pool{one_worker()};
  drover::generator random(seed);
  tally done;
  std::uint64_t round = 0;
  const auto play_both = [&] {
    for (int kind = 0; kind != 2; ++kind) play_round(pool, dir, round++, random, done);
    return measure();
  };
  const auto first = play_both();
  auto last = play_both();
  while (std::chrono::steady_clock::now() < end) last = play_both();

  std::string report =
      concat(round, " fits of ", done.trials, " trials are right, with ", done.pruned,
             " pruned and ", done.forks, " forked, after ", done.kills,
             " kills of copies. Under TPE, ", done.taken_over, " trials were taken over.");
  std::string faults;
  for (const auto& [title, was] : first) {
    report += concat("\n  ", title, ": ", was.value, ", then ", last.at(title).value);
    if (last.at(title).value > was.value + was.slack) faults += concat("\n  ", title, " rose");
  }
  std::puts(report.c_str());
  if (done.pruned == 0 || done.forks == 0) faults += "\n  nothing was pruned, or nothing forked";
  if (done.taken_over == 0) faults += "\n  no copy was killed in a trial";
  if (done.shared_populations == 0) faults += "\n  no copy joined a population";
  if (!faults.empty()) fail("failed:", faults);
  std::puts("soak of fits: passed");
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  if (argc != 4) drover::detail::fail("give a new folder, the seconds to run for and a seed");
  if (std::string_view(argv[1]) == "copy") {
    drover::process_pool pool{soak::one_worker()};
    return soak::job(std::stoull(argv[3])).run(pool, argv[2]).finished() ? 0 : EXIT_FAILURE;
  }
  soak::run(argv[1], std::chrono::seconds(std::stoi(argv[2])), std::stoull(argv[3]));
} catch (const std::exception& e) {
  std::fflush(stdout);
  std::fprintf(stderr, "soak of fits: %s\n", e.what());
  return EXIT_FAILURE;
}
