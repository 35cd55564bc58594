// One long sweep of stacks, with repeats and pruning, under random kills. Ten times it lets its
// trials end, brings the pool to a known state and measures it. No later sample may exceed the
// first, beyond what the sweep must remember.
//
// Usage: GLIBC_TUNABLES=glibc.malloc.tcache_count=0 soak_stacks FOLDER SECONDS SEED

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <drover/prefetch.hpp>
#include <drover/sweep.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>

#include "killer.hpp"
#include "usage.hpp"

namespace soak {

// Fields have names only in a type with linkage.
struct config {  // NOLINT(misc-use-internal-linkage)
  std::uint64_t seed = 0;

  /// The size of its batches.
  int shape() const { return seed % 3 == 0 ? 8 : 16; }
};

namespace {

using drover::shared_tensor;
using drover::detail::fail;

constexpr std::size_t workers = 3;
constexpr int epochs = 4;
constexpr int repeats = 3;
constexpr std::size_t stack_size = 4;  // so that some repeats are apart, and pause for each other
constexpr int samples = 10;
constexpr std::int64_t fold_rows = 32;
constexpr std::size_t row_length = 64;
constexpr std::int64_t kib = 1024;

// The bytes of heap that a history keeps until the sweep ends, with the allocator's overhead.
// That of a trial includes 16 for remainders too small for malloc to split off. Metrics by step
// stay in files, and get none.
constexpr std::int64_t kept_per_config = 16;    // its place in a vector that doubles
constexpr std::int64_t kept_per_trial = 712;    // its value and outcome, and a copy of its config
constexpr std::int64_t kept_per_report = 64;    // a point
constexpr std::int64_t kept_per_verdict = 192;  // the config's loss, rank and mark at one rung
constexpr std::int64_t kept_per_split = 128;    // the warning, on the stack's first member
constexpr std::int64_t kept_per_build = 48;     // the text that names the program, in each attempt
const std::int64_t kept_per_attempt =           // for each member: where, when and how it ended
    272 + kept_per_build + heap_of_text(drover::detail::trials::host_name());

// The same for the sweep's loop alone.
constexpr std::int64_t loop_per_config = 80;  // how often the search has given it
constexpr std::int64_t loop_per_trial = 48;   // that the queue has seen it

/// Drawing the report takes this much, which is freed but stays resident.
constexpr std::int64_t drawn_per_trial = 3 * kib;

/// Neighbouring members of a stack have different rows.
auto fold_of(const shared_tensor& data, config c, int repeat) {
  const auto begin = static_cast<std::int64_t>(c.seed % 8) + (std::int64_t{8} * repeat);
  return drover::subset(drover::rows(data), begin, begin + fold_rows);
}

auto batches_of(auto source, int size, int threads) {
  return drover::prefetch_queue{
      std::move(source), {.batch_size = size, .shuffle = true, .seed = 1, .threads = threads}};
}

/// A model is a hash of every row that it has seen, in order. The models take rows in turn.
void learn(std::vector<std::uint64_t>& models, const auto& rows) {
  for (std::size_t i = 0; const int value : rows.template values<int>()) {
    std::uint64_t& model = models.at(i++ / row_length % models.size());
    model = (model * 0x100000001b3U) ^ static_cast<std::uint64_t>(value);
  }
}

double loss_of(std::uint64_t model) { return static_cast<double>(model % 1'000'000); }

std::vector<std::uint64_t> train(drover::trial_group& group, const std::vector<config>& configs,
                                 shared_tensor data) {
  const int batch_size = drover::common(configs, &config::shape);
  auto models = drover::each(configs, &config::seed);
  group.keep(models);
  const shared_tensor own = drover::arena().copy(data);  // a loan, which a kill must give back
  const auto folds = drover::each(group, [&, next = configs.begin()](const auto& trial) mutable {
    return fold_of(own, *next++, trial.repeat());
  });
  auto batches = batches_of(drover::side_by_side(folds), batch_size, 1);
  for (const int epoch : group.epochs(epochs)) {
    for (std::int64_t step = epoch * fold_rows / batch_size;
         const auto& [rows] : batches.epoch(epoch)) {
      learn(models, rows);
      group.report_step("batch_loss", step++, drover::each(models, loss_of));
      std::this_thread::sleep_for(std::chrono::milliseconds(6) * batch_size);
    }
    group.report("loss", drover::each(models, loss_of));
    group.save();
  }
  return models;
}

using result = drover::trial_result<config, std::uint64_t>;
using step_losses = std::vector<std::pair<std::int64_t, double>>;

step_losses steps_of(const std::filesystem::path& dir, std::size_t number) {
  namespace trials = drover::detail::trials;
  step_losses steps;
  for (const auto& curve : trials::read_step_curves(trials::trial_folder(dir, number))) {
    for (const auto& each : curve.samples) steps.emplace_back(each.step, each.value);
  }
  return steps;
}

/// Whether a repeat ended with the others, and gave what it would alone and unbroken in as many
/// epochs.
bool is_right(const result& all, int repeat, const shared_tensor& data,
              const std::filesystem::path& dir) {
  const result& trial = all.repeats.at(static_cast<std::size_t>(repeat));
  const bool completed = trial.status == drover::trial_status::completed && trial.epochs == epochs;
  const bool pruned = trial.status == drover::trial_status::pruned &&
                      trial.stopped_by == drover::stop_reason::asha &&
                      (trial.epochs == 1 || trial.epochs == 2);
  if ((!completed && !pruned) || trial.epochs != all.epochs) return false;

  std::vector model{trial.config.seed};
  std::map<int, double> losses;
  step_losses steps;
  auto batches = batches_of(fold_of(data, trial.config, repeat), trial.config.shape(), 0);
  for (int epoch = 0; epoch != trial.epochs; ++epoch) {
    for (const auto& [rows] : batches.epoch(epoch)) {
      learn(model, rows);
      steps.emplace_back(std::ssize(steps), loss_of(model[0]));
    }
    losses[epoch + 1] = loss_of(model[0]);
  }
  return trial.value == model[0] && trial.metrics.at("loss") == losses &&
         steps_of(dir, trial.number) == steps;
}

/// Uses what a trial does, so that a new worker is like an old one, and waits to be measured.
void stand_still(shared_tensor data, drover::channel<int> ready, drover::channel<int> release) {
  const shared_tensor own = drover::arena().copy(data);
  auto batches = batches_of(drover::side_by_side(std::vector{fold_of(own, {}, 0)}), 16, 1);
  std::vector<std::uint64_t> model(1);
  for (const auto& [rows] : batches.epoch(0)) learn(model, rows);
  ready.send(0);
  static_cast<void>(release.receive());
}

/// How much a sweep has to remember.
struct tally {
  std::int64_t configs = 0;
  std::int64_t attempts = 0;
  std::int64_t reports = 0;
  std::int64_t verdicts = 0;
  std::int64_t splits = 0;

  /// It reads a line at a time, so as not to add to what is measured. The last stack's records may
  /// not be in the file yet.
  void read_journal(const std::filesystem::path& dir) {
    std::ifstream journal(drover::detail::trials::journal_file(dir, 0));
    for (std::string line; std::getline(journal, line);) {
      const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
      if (has(R"("ended":)") && !has(R"("ended":null)")) ++attempts;
      if (has("was split in two")) ++splits;
      if (has(R"("verdict")")) {
        ++verdicts;
        // Every config reports at the rungs 1 and 2 that it reaches, and twice more if it goes on.
        const bool completes = has(R"("rung":2)") && !has(R"("asha")");
        reports += std::int64_t{repeats} * (completes ? 3 : 1);
      }
    }
  }

  std::int64_t trials() const { return configs * repeats; }

  /// The sweep's loop has one history, and the thread that renews the report another.
  std::int64_t kept() const {
    const std::int64_t history = (configs * kept_per_config) + (trials() * kept_per_trial) +
                                 (attempts * kept_per_attempt) + (reports * kept_per_report) +
                                 (verdicts * kept_per_verdict) + (splits * kept_per_split);
    return (2 * history) + (configs * loop_per_config) + (trials() * loop_per_trial);
  }
};

struct sample {
  tally done{};
  std::int64_t heap = 0;
  std::int64_t arena = 0;
  std::int64_t shared = 0;
  usage parent{};
  usage children{};
};

struct column {
  const char* title;
  std::int64_t value;
  std::int64_t unit = 1;
  std::int64_t slack = 0;  ///< how far it may rise, however long the run
  std::int64_t kept = 0;   ///< the part of it that the sweep must keep
};

std::array<column, 12> columns_of(const sample& s) {
  const std::int64_t kept = s.done.kept();
  return {
      {{"heap KiB", s.heap, kib, 32 * kib, kept},
       {"RAM KiB", s.parent.memory, kib, 1024 * kib, kept + (s.done.trials() * drawn_per_trial)},
       {"maps", s.parent.mappings, 1, 4},
       {"fds", s.parent.descriptors},
       {"threads", s.parent.threads},
       {"arena KiB", s.arena, kib},
       {"memfd KiB", s.shared, kib},
       {"children", s.children.processes},
       {"their RAM KiB", s.children.memory, kib, 1024 * kib},
       {"their maps", s.children.mappings, 1, 16},
       {"their fds", s.children.descriptors},
       {"their threads", s.children.threads}}};
}

/// A search that goes on until its time is up, and takes the samples on the way.
class endurance {
 public:
  endurance(drover::process_pool<>& pool, shared_tensor data, std::filesystem::path dir,
            clock::duration length, std::uint64_t seed)
      : pool_(&pool),
        data_(std::move(data)),
        dir_(std::move(dir)),
        length_(length),
        killer_(seed, start_ + (length / 2)) {
    taken_.reserve(samples);
  }

  std::optional<config> ask() {
    if (std::ssize(taken_) < samples &&
        clock::now() >= start_ + (length_ * (std::ssize(taken_) + 1) / samples)) {
      if (told_ != asked_) return std::nullopt;
      killer_.pause(true);
      taken_.push_back(measure());
      print(taken_.back());
      killer_.pause(std::ssize(taken_) == samples);
    }
    if (std::ssize(taken_) == samples) return std::nullopt;
    return config{static_cast<std::uint64_t>(asked_++)};
  }

  void tell(const config& /*ended*/, double /*score*/) { ++told_; }

  std::int64_t asked() const { return asked_; }
  const std::vector<sample>& taken() const { return taken_; }
  kill_counts kills() { return killer_.counts(); }

 private:
  sample measure() {
    const drover::channel<int> ready(workers);
    const drover::channel<int> release(1);
    std::vector<drover::future<void>> held;
    held.reserve(workers);
    while (held.size() != workers) {
      held.push_back(pool_->submit<stand_still>({.retries = 0}, data_, ready, release));
      static_cast<void>(ready.receive(std::chrono::minutes(1)));
    }
    wait_until_idle();  // the report may be being drawn
    if (taken_.empty()) wait_for_report();
    tally done{.configs = asked_};
    done.read_journal(dir_);
    sample now{.done = done,
               .heap = heap_bytes(),
               .arena = static_cast<std::int64_t>(pool_->options().arena.used_bytes()),
               .shared = memory_file_bytes()};
    now.parent.add(::getpid());
    now.children.add_descendants(::getpid());
    release.close();
    for (drover::future<void>& each : held) each.get();
    return now;
  }

  /// The report's history lags. If it did in the first sample, its catching up would pass for a
  /// leak.
  void wait_for_report() const {
    const auto written = [&] {
      std::error_code missing;
      return std::filesystem::last_write_time(dir_ / "report.html", missing);
    };
    const clock::time_point limit = clock::now() + std::chrono::minutes(10);
    for (const auto before = written(); written() == before;) {
      if (clock::now() > limit) fail("the report is no longer renewed");
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    wait_until_idle();
  }

  void print(const sample& now) const {
    std::string titles = "seconds  trials  attempts";
    std::string row = concat(std::setw(7), (clock::now() - start_) / std::chrono::seconds(1),
                             std::setw(8), now.done.trials(), std::setw(10), now.done.attempts);
    for (const column& each : columns_of(now)) {
      titles += concat("  ", each.title);
      row +=
          concat(std::setw(static_cast<int>(titles.size() - row.size())), each.value / each.unit);
    }
    if (taken_.size() == 1) std::puts(titles.c_str());
    std::puts(row.c_str());
    std::fflush(stdout);
  }

  drover::process_pool<>* pool_;
  shared_tensor data_;
  std::filesystem::path dir_;
  clock::time_point start_ = clock::now();
  clock::duration length_;
  std::int64_t asked_ = 0;
  std::int64_t told_ = 0;
  std::vector<sample> taken_;
  killer killer_;
};

/// A line for each measure that rose by more than it may.
std::string rises(const std::vector<sample>& taken) {
  std::string lines;
  const auto first = columns_of(taken.at(0));
  for (std::size_t i = 0; i != first.size(); ++i) {
    const column& was = first.at(i);
    std::int64_t worst = 0;
    for (const sample& each : taken) {
      const column now = columns_of(each).at(i);
      worst = std::max(worst, (now.value - now.kept) - (was.value - was.kept));
    }
    if (worst > was.slack) {
      lines += concat("\n  ", was.title, " rose by ", worst / was.unit, ", and may rise by ",
                      was.slack / was.unit);
    }
  }
  return lines;
}

void run(const std::filesystem::path& dir, std::chrono::seconds length, std::uint64_t seed) {
  drover::process_pool pool{{.workers = workers, .devices = "cpu", .retries = 1000}};
  std::vector<int> numbers(64 * row_length);
  std::iota(numbers.begin(), numbers.end(), 0);
  const shared_tensor data = pool.options().arena.copy(numbers).reshape({64, row_length});
  endurance search(pool, data, dir, length, seed);
  const auto results = drover::sweep<train>(pool, search,
                                            {.dir = dir,
                                             .minimize = "loss",
                                             .asha = drover::asha{.first_rung = 1, .reduction = 2},
                                             .quiet = true,
                                             .repeats = repeats,
                                             .stack_size = stack_size},
                                            data);
  if (std::ssize(search.taken()) != samples) fail("the sweep ended early");

  std::int64_t right = 0;
  std::int64_t pruned = 0;
  std::string wrong;
  for (const result& each : results) {
    for (int repeat = 0; repeat != repeats; ++repeat) {
      if (is_right(each, repeat, data, dir)) {
        ++right;
      } else if (wrong.size() < 60) {
        wrong += concat(' ', each.number + static_cast<std::size_t>(repeat));
      }
    }
    if (each.status == drover::trial_status::pruned) pruned += repeats;
  }
  const std::int64_t trials = search.asked() * repeats;
  const kill_counts kills = search.kills();
  const sample& first = search.taken().front();
  const sample& last = search.taken().back();
  std::puts(concat(right, " of ", trials, " trials are right, and ", pruned, " were pruned, after ",
                   kills.workers, " kills of workers and ", kills.servers,
                   " of the fork server, which split ", last.done.splits,
                   " stacks.\nThe heap grew by ", (last.heap - first.heap) / kib,
                   " KiB. The sweep may keep ", (last.done.kept() - first.done.kept()) / kib,
                   " KiB.")
                .c_str());

  std::string faults = rises(search.taken());
  if (right != trials) faults += "\n  some trials are wrong or missing:" + wrong;
  if (pruned == 0) faults += "\n  nothing was pruned";
  if (pruned == trials) faults += "\n  nothing was completed";
  if (last.done.splits == 0) faults += "\n  no stack was split";
  if (kills.survivors > 0) faults += "\n  workers outlived their fork server";
  if (kills.servers == 0 || kills.workers == 0) faults += "\n  too little was killed";
  if (!faults.empty()) fail("failed:", faults);
  std::puts("soak of stacks: passed");
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  if (argc != 4) drover::detail::fail("give a new folder, the seconds to run for and a seed");
  soak::run(argv[1], std::chrono::seconds(std::stoi(argv[2])), std::stoull(argv[3]));
} catch (const std::exception& e) {
  std::fflush(stdout);
  std::fprintf(stderr, "soak of stacks: %s\n", e.what());
  return EXIT_FAILURE;
}
