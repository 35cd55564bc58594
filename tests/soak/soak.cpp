// One long sweep under random kills. Ten times it lets its trials end, brings the pool to a known
// state and measures it. No later sample may exceed the first, beyond what the sweep must remember.
//
// Usage: soak FOLDER SECONDS SEED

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
#include <vector>

#include <drover/prefetch.hpp>
#include <drover/sweep.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>

#include "killer.hpp"
#include "usage.hpp"

namespace soak {

// Fields have names only in a type with linkage.
struct config {  // NOLINT(misc-use-internal-linkage)
  std::uint64_t seed = 0;
};

namespace {

using drover::shared_tensor;
using drover::detail::fail;

constexpr std::size_t workers = 3;
constexpr int epochs = 4;
constexpr int samples = 10;
constexpr std::int64_t kib = 1024;

// The bytes of heap that a sweep keeps until it ends, with the allocator's overhead.
constexpr std::int64_t kept_per_trial = 640;  // its config, value and outcome
constexpr std::int64_t kept_per_report = 60;
const std::int64_t kept_per_attempt = 256 + std::ssize(drover::detail::trials::host_name());

auto batches_of(const shared_tensor& data, std::uint64_t seed, int threads) {
  return drover::prefetch_queue{
      drover::rows(data), {.batch_size = 16, .shuffle = true, .seed = seed, .threads = threads}};
}

/// The model is a hash of every batch that it has seen, in order.
std::uint64_t learn(std::uint64_t model, auto batches, std::chrono::milliseconds step_time) {
  for (const auto& [rows] : batches) {
    for (const int value : rows.template values<int>()) {
      model = (model * 0x100000001b3U) ^ static_cast<std::uint64_t>(value);
    }
    std::this_thread::sleep_for(step_time);
  }
  return model;
}

double loss_of(std::uint64_t model) { return static_cast<double>(model % 1'000'000); }

std::uint64_t train(drover::trial& trial, config c, shared_tensor data) {
  std::uint64_t model = c.seed;
  trial.keep(model);
  const shared_tensor own = drover::arena().copy(data);  // a loan, which a kill must give back
  auto batches = batches_of(own, c.seed, 1);
  for (const int epoch : trial.epochs(epochs)) {
    model = learn(model, batches.epoch(epoch), std::chrono::milliseconds(30));
    trial.report("loss", loss_of(model));
    trial.save();
  }
  return model;
}

/// Whether a trial gave what an unbroken one in this process does.
bool is_right(const drover::trial_result<config, std::uint64_t>& trial, const shared_tensor& data) {
  if (trial.status != drover::trial_status::completed) return false;
  std::uint64_t model = trial.config.seed;
  std::map<int, double> losses;
  auto batches = batches_of(data, trial.config.seed, 0);
  for (int epoch = 0; epoch != epochs; ++epoch) {
    model = learn(model, batches.epoch(epoch), {});
    losses[epoch + 1] = loss_of(model);
  }
  return trial.value == model && trial.metrics.at("loss") == losses;
}

/// Uses what a trial does, so that a new worker is like an old one, and waits to be measured.
void stand_still(shared_tensor data, drover::channel<int> ready, drover::channel<int> release) {
  const shared_tensor own = drover::arena().copy(data);
  auto batches = batches_of(own, 0, 1);
  learn(0, batches.epoch(0), {});
  ready.send(0);
  static_cast<void>(release.receive());
}

/// Drawing the report takes this much, which is freed but stays resident.
constexpr std::int64_t drawn_per_trial = 3 * kib;

struct sample {
  std::int64_t trials = 0;
  std::int64_t attempts = 0;
  std::int64_t heap = 0;
  std::int64_t arena = 0;
  std::int64_t shared = 0;
  usage parent{};
  usage children{};

  /// The sweep's loop has one history, and the thread that renews the report another.
  std::int64_t kept() const {
    return 2 * ((trials * (kept_per_trial + (epochs * kept_per_report))) +
                (attempts * kept_per_attempt));
  }
};

struct column {
  const char* title;
  std::int64_t value;
  std::int64_t unit = 1;
  std::int64_t slack = 0;  ///< how far it may rise, however long the run
  std::int64_t kept = 0;   ///< the part of it that the sweep must keep
};

std::array<column, 12> columns_of(const sample& s) {
  return {{{"heap KiB", s.heap, kib, 32 * kib, s.kept()},
           {"RAM KiB", s.parent.memory, kib, 1024 * kib, s.kept() + (s.trials * drawn_per_trial)},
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
    sample now{.trials = asked_,
               .attempts = attempts_so_far(),
               .heap = heap_bytes(),
               .arena = static_cast<std::int64_t>(pool_->options().arena.used_bytes()),
               .shared = memory_file_bytes()};
    now.parent.add(::getpid());
    now.children.add_descendants(::getpid());
    release.close();
    for (drover::future<void>& each : held) each.get();
    return now;
  }

  /// Each attempt is recorded once with its end. The last trial's may not be in the file yet.
  std::int64_t attempts_so_far() const {
    std::ifstream journal(dir_ / "journal" / "shard-0.log");
    std::int64_t count = 0;
    for (std::string line; std::getline(journal, line);) {
      const std::size_t at = line.find(R"("ended":)");
      if (at != std::string::npos && line.at(at + 8) != 'n') ++count;
    }
    return count;
  }

  void print(const sample& now) const {
    std::string titles = "seconds  trials  attempts";
    std::string row = concat(std::setw(7), (clock::now() - start_) / std::chrono::seconds(1),
                             std::setw(8), now.trials, std::setw(10), now.attempts);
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
  std::vector<int> numbers(64 * 64);
  std::iota(numbers.begin(), numbers.end(), 0);
  const shared_tensor data = pool.options().arena.copy(numbers).reshape({64, 64});
  endurance search(pool, data, dir, length, seed);
  const auto results = drover::sweep<train>(
      pool, search, {.dir = dir, .minimize = "loss", .shard = drover::shard{}, .quiet = true},
      data);
  if (std::ssize(search.taken()) != samples) fail("the sweep ended early");

  const auto right = std::ranges::count_if(results, [&](auto& t) { return is_right(t, data); });
  const kill_counts kills = search.kills();
  const sample& first = search.taken().front();
  const sample& last = search.taken().back();
  std::puts(concat(right, " of ", search.asked(), " trials are right, after ", kills.workers,
                   " kills of workers and ", kills.servers,
                   " of the fork server.\nThe heap grew by ", (last.heap - first.heap) / kib,
                   " KiB. The sweep may keep ", (last.kept() - first.kept()) / kib, " KiB: twice ",
                   kept_per_trial, " bytes a trial, ", kept_per_report, " a report and ",
                   kept_per_attempt, " an attempt.")
                .c_str());

  std::string faults = rises(search.taken());
  if (right != search.asked()) faults += "\n  some trials are wrong or missing";
  if (kills.survivors > 0) faults += "\n  workers outlived their fork server";
  if (kills.servers == 0 || last.attempts <= last.trials) faults += "\n  too little was killed";
  if (!faults.empty()) fail("failed:", faults);
  std::puts("soak: passed");
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
  drover::init(argc, argv);
  if (argc != 4) drover::detail::fail("give a new folder, the seconds to run for and a seed");
  soak::run(argv[1], std::chrono::seconds(std::stoi(argv[2])), std::stoull(argv[3]));
} catch (const std::exception& e) {
  std::fflush(stdout);
  std::fprintf(stderr, "soak: %s\n", e.what());
  return EXIT_FAILURE;
}
