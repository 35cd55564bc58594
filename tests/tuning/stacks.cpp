// How a sweep puts trials into stacks. tests/torch_gpu has stacks of real models.

#include <array>
#include <stdexcept>
#include <thread>

#include "support/rounds.hpp"
#include "tuning/learner.hpp"

namespace learner {
namespace {
namespace stacks {

using sizes = std::vector<std::size_t>;

std::vector<config> list_of(std::size_t count) {
  std::vector<config> all(count);
  for (std::size_t i = 0; i != count; ++i) all[i].lr = 0.1 / static_cast<double>(i + 1);
  return all;
}

drover::sweep_options in_stacks(const fs::path& dir, std::size_t size) {
  drover::sweep_options options = in(dir);
  options.stack_size = size;
  return options;
}

/// For each epoch that a trial began, the size of its stack.
sizes stacks_of(const fs::path& dir, std::size_t number) {
  std::ifstream file(dir / "trials" / std::to_string(number) / "stacks");
  sizes all;
  for (std::size_t size = 0, first = 0; file >> size >> first;) all.push_back(size);
  return all;
}

[[noreturn]] void always_throw(drover::trial_group& /*group*/,
                               const std::vector<int>& /*configs*/) {
  throw std::runtime_error("always");
}

TEST_CASE("trials in stacks of any size have the results that they have alone") {
  std::vector<config> configs = list_of(7);
  configs[1].lr = 0.6;  // another shape
  configs[5].lr = 0.7;
  const results alone = run(configs, in(support::scratch().path()), 3);
  for (const auto& [size, first, last] :
       {std::array<std::size_t, 3>{1, 1, 1}, {3, 3, 2}, {9, 5, 5}}) {
    const support::scratch dir;
    const results got = run(configs, in_stacks(dir.path(), size), 3, 2);
    require_same(got, alone);
    CHECK_THAT(got.summary(), ContainsSubstring(concat("on average, and ", first, " at most")));
    CHECK(stacks_of(dir.path(), 0) == sizes(3, first));
    CHECK(stacks_of(dir.path(), 6) == sizes(3, last));
    CHECK(stacks_of(dir.path(), 5) == sizes(3, std::min<std::size_t>(size, 2)));
    for (const result& each : got) CHECK((each.attempts == 1 && fs::exists(each.best_model)));
    CHECK_THAT(drover::detail::read_text(trials_of(got).at(2).log),
               ContainsSubstring(size > 1 ? "output is in 0.log" : ""));
  }
}

TEST_CASE("by default the workers get equal shares, and a config's repeats stay together") {
  for (const auto& [configs, repeats, size] :
       {std::array<std::size_t, 3>{15, 1, 8}, {132, 1, 33}, {5, 3, 9}}) {
    const support::scratch dir;
    drover::sweep_options options = in(dir.path());
    options.repeats = static_cast<int>(repeats);
    drover::process_pool pool{with_workers(2)};
    CHECK(drover::sweep<train_stack>(pool, list_of(configs), options, 1).finished());
    CHECK(stacks_of(dir.path(), 0) == sizes{size});
  }
}

TEST_CASE("by default a search is asked for a few trials at a time") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const auto space = drover::search_space<config>{}.log_uniform(&config::lr, 1e-4, 0.4);
  const results got =
      drover::sweep<train_stack>(pool, drover::tpe{space, {.trials = 20}}, in(dir.path()), 1);
  CHECK((got.finished() && got.size() == 20));
  for (const result& each : got) CHECK(stacks_of(dir.path(), each.number) == sizes{5});
}

struct fixed_search {
  std::vector<config> left;
  std::optional<config> ask() {
    if (left.empty()) return std::nullopt;
    config next = left.back();
    left.pop_back();
    return next;
  }
  void tell(const config& /*ended*/, double /*score*/) {}
};

TEST_CASE("by default the stacks of a search that has no plan start small, and grow") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  CHECK(drover::sweep<train_stack>(pool, fixed_search{list_of(30)}, in(dir.path()), 1).finished());
  CHECK(stacks_of(dir.path(), 7) == sizes{1});
  CHECK(stacks_of(dir.path(), 20) == sizes{4});
}

TEST_CASE("a pruned member trains no further, and those that are left fill new stacks") {
  std::vector<config> configs = list_of(12);
  for (std::size_t i = 0; i != 12; ++i) {
    const std::size_t rank = (i % 6 * 2) + (i / 6);
    configs[i].script = {{static_cast<double>(rank)}};
  }
  const support::scratch dir;
  drover::sweep_options options = in_stacks(dir.path(), 6);
  options.asha = drover::asha{.first_rung = 2};
  const auto got = trials_of(run(configs, options, 5));
  for (const auto& [number, trial] : got) {
    CAPTURE(number);
    require_true_weights(trial);
    // A member is compared with all of its own stack, and with those that came before.
    const bool goes_on = number % 6 < 2;
    CHECK(trial.status == (goes_on ? trial_status::completed : trial_status::pruned));
    CHECK(stacks_of(dir.path(), number) == (goes_on ? sizes{6, 6, 4, 4, 4} : sizes{6, 6}));
  }
}

TEST_CASE("patience and a NaN end only their own members") {
  std::vector<config> configs = list_of(3);
  configs[0].script = {{1, 2}};
  configs[1].script = {{1, 0.5, 0.4, std::nan("")}};
  const support::scratch dir;
  drover::sweep_options options = in_stacks(dir.path(), 3);
  options.patience = 2;
  const auto got = trials_of(run(configs, options, 6));
  CHECK(got.at(0).stopped_by == stop_reason::patience);
  CHECK(got.at(1).status == trial_status::diverged);
  CHECK(stacks_of(dir.path(), 2) == sizes{3, 3, 3, 2, 1, 1});
  require_true_weights(got.at(2));
}

TEST_CASE("only the member that crashes or throws fails, with its own retries") {
  for (const double fault : {-1, -2}) {
    std::vector<config> configs = list_of(8);
    configs[5].script = {{1, 1, fault}};
    const support::scratch dir;
    drover::sweep_options options = in_stacks(dir.path(), 8);
    options.task.retries = 1;
    const results got = run(configs, options, 4);
    CHECK_THAT(got.summary(), ContainsSubstring("7 completed, 1 failed") &&
                                  ContainsSubstring("was split in two, because"));
    for (const auto& [number, trial] : trials_of(got)) {
      if (number != 5) require_true_weights(trial);
      require_no_saved_epoch_lost(dir.path(), number);
    }
    CHECK_THAT(trials_of(got).at(5).error, ContainsSubstring(fault == -1 ? "bad luck" : "SIGKILL"));
    CHECK(stacks_of(dir.path(), 5) == sizes{8, 8, 8, 4, 2, 1, 1});
    CHECK(stacks_of(dir.path(), 0) == sizes{8, 8, 8, 4, 4});
  }
}

void do_nothing() {}

TEST_CASE("a function that always throws is tried about once for each trial") {
  const support::scratch dir;
  drover::process_pool pool{{.workers = 2, .handle_signals = false}};
  std::size_t attempts = 0;
  const std::vector<int> configs(static_cast<std::size_t>(support::rounds(600, 3000)));
  for (const auto& each :
       drover::sweep<always_throw>(pool, configs, {.dir = dir.path(), .quiet = true})) {
    REQUIRE(each.status == drover::trial_status::failed);
    attempts += each.attempts;
  }
  CHECK(attempts < configs.size() + 1000);
}

TEST_CASE("a stack that needs more memory than there is is split until it fits") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const auto fits = [&](std::uint64_t bytes) {
    const auto task = pool.submit<do_nothing>({.host_memory = bytes});
    task.wait();
    return !task.attempts().empty();
  };
  std::uint64_t too_much = 1U << 20U;
  while (fits(too_much)) too_much *= 2;
  drover::sweep_options options = in_stacks(dir.path(), 8);
  options.task.host_memory = too_much / 4;
  const results got = drover::sweep<train_stack>(pool, list_of(16), options, 1);
  CHECK(got.finished());
  for (const result& each : got) CHECK(stacks_of(dir.path(), each.number) == sizes{2});
}

struct greedy {
  int number = 0;
  static int shape() { return 0; }
  void configure(drover::task_options& task) const {
    if (number == 0) task.host_memory = std::uint64_t{1} << 60U;
  }
};

std::vector<std::size_t> own_size(drover::trial_group& group, const std::vector<greedy>& /*all*/) {
  return std::vector(group.size(), group.size());
}

TEST_CASE("one trial that fits nowhere does not keep later stacks small") {
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<own_size>(
      pool, drover::grid<greedy>().vary(&greedy::number, {0, 1, 2, 3, 4, 5, 6, 7}),
      {.dir = support::scratch().path(), .quiet = true, .stack_size = 4});
  for (const auto& each : got) {
    CHECK((each.status == trial_status::failed) == (each.number == 0));
  }
  CHECK(std::ranges::count_if(got, [](const auto& each) { return each.value > 1U; }) >= 4);
}

/// Has its worker told to stop in the midst of its third epoch, the first time that it gets there.
std::vector<int> count_steps(drover::trial_group& group, const std::vector<config>& /*configs*/) {
  std::vector<int> steps(group.size());
  group.keep(steps);
  for (const int epoch : group.epochs(4)) {
    while (steps.front() < 10 * (epoch + 1)) {
      for (int& each : steps) ++each;
      if (steps.front() == 25 && fs::create_directory(group[0].dir() / "../stopped")) {
        std::raise(SIGTERM);
      }
      group.interruption_point();
      std::ofstream(group[group.size() - 1].dir() / "done", std::ios::app) << 'x';
    }
    group.report("loss", steps);
    group.save();
  }
  return steps;
}

TEST_CASE("a stop saves every member where it is") {
  const support::scratch dir;
  drover::process_pool pool{with_workers(1)};
  const auto got = drover::sweep<count_steps>(pool, list_of(3), in(dir.path()));
  for (const auto& each : got) CHECK((each.value == 40 && each.attempts == 2));
  CHECK(fs::file_size(dir / "trials/2/done") == 39);
}

/// Stops a sweep of four trials when its first stack has saved `epochs` of their four epochs.
void leave_stopped(const fs::path& dir, int epochs, std::size_t stack_size = 4) {
  drover::sweep_options options = in_stacks(dir, stack_size);
  drover::process_pool pool{with_workers(1)};
  const auto train_and_stop = [](drover::trial_group& group, const std::vector<config>& configs,
                                 int total) {
    auto nets = drover::each(group, [](const auto& one) { return model{.seed = one.seed()}; });
    auto rates = drover::each(configs, &config::lr);
    group.keep(nets, rates);
    for (const int epoch : group.epochs(total)) {
      for (std::size_t i = 0; i != group.size(); ++i) nets[i].step(rates[i]);
      group.report("loss", drover::each(nets, &model::distance));
      group.save();
      if (!fs::exists(group[0].dir() / concat("../../stop-after-", epoch + 1))) continue;
      std::ofstream(group[0].dir() / "../../reached") << epoch;
      while (!drover::detail::current_task().stop_is_due()) std::this_thread::yield();
    }
    return nets;
  };
  fs::create_directories(dir / concat("stop-after-", epochs));
  fs::remove(dir / "reached");
  const std::jthread stopper([&] {
    while (!fs::exists(dir / "reached")) std::this_thread::yield();
    pool.request_stop();
  });
  REQUIRE(!drover::sweep<+train_and_stop>(pool, list_of(4), options, 4).finished());
}

TEST_CASE("a stopped stack goes on at another size, or one by one") {
  const results alone = run(list_of(4), in(support::scratch().path()), 4);
  for (const std::size_t size : {0U, 2U, 8U}) {
    const support::scratch dir;
    leave_stopped(dir.path(), 2);
    require_same(run(list_of(4), in_stacks(dir.path(), size), 4), alone);
    CHECK(stacks_of(dir.path(), 3) == sizes(size > 0 ? 2 : 0, std::min<std::size_t>(size, 4)));
  }
}

TEST_CASE("a part of a stack that has gone on alone does not go back to rejoin the rest") {
  const support::scratch dir;
  leave_stopped(dir.path(), 1);
  leave_stopped(dir.path(), 2, 2);
  require_same(run(list_of(4), in_stacks(dir.path(), 4), 4),
               run(list_of(4), in(support::scratch().path()), 4));
  CHECK(stacks_of(dir.path(), 0) == sizes(2, 2));
  CHECK(stacks_of(dir.path(), 3) == sizes(3, 2));
}

TEST_CASE("a search that is continued puts its stack together again") {
  const support::scratch dir;
  leave_stopped(dir.path(), 2);
  CHECK(run(fixed_search{list_of(4)}, in_stacks(dir.path(), 4), 4).finished());
  CHECK(stacks_of(dir.path(), 0) == sizes{4, 4});
}

TEST_CASE("a member that must start again takes no finished one back with it") {
  const support::scratch dir;
  drover::sweep_options options = in_stacks(dir.path(), 3);
  REQUIRE(run(list_of(3), options, 2).finished());
  fs::remove_all(dir / "trials/1");
  options.train_longer = {.epochs = 3};
  for (const result& each : run(list_of(3), options, 2)) require_true_weights(each);
  CHECK(stacks_of(dir.path(), 0) == sizes{3, 3, 2});
}

TEST_CASE("members that a kill left one save ahead go back, so the stack stays whole") {
  const results alone = run(list_of(4), in(support::scratch().path()), 4);
  for (const int epochs : {1, 3}) {
    const support::scratch dir;
    leave_stopped(dir.path(), epochs);
    for (const fs::path& folder : {dir / "trials/2", dir / "trials/3"}) {
      fs::remove(folder / "latest.safetensors");
      if (epochs > 1)
        fs::copy(folder / "drover-previous.safetensors", folder / "latest.safetensors");
    }
    require_same(run(list_of(4), in_stacks(dir.path(), 4), 4), alone);
    CHECK(stacks_of(dir.path(), 0) == sizes(static_cast<std::size_t>(5 - epochs), 4));
  }
}

TEST_CASE("a member whose checkpoint is damaged or deleted goes on apart from the rest") {
  const support::scratch dir;
  leave_stopped(dir.path(), 3);
  fs::remove_all(dir / "trials/0");
  std::fstream damaged(dir / "trials/2/latest.safetensors",
                       std::ios::in | std::ios::out | std::ios::ate);
  damaged.seekp(-3, std::ios::end) << '#' << std::flush;
  require_same(run(list_of(4), in_stacks(dir.path(), 4), 4),
               run(list_of(4), in(support::scratch().path()), 4));
  CHECK(stacks_of(dir.path(), 0) == sizes{1, 1, 1, 1});
  CHECK(stacks_of(dir.path(), 2) == sizes{1, 1});
  CHECK(stacks_of(dir.path(), 3) == sizes{2});
}

std::vector<double> misuse(drover::trial_group& group, const std::vector<config>& configs,
                           const std::string& how) {
  std::vector<double> values = drover::each(configs, &config::lr);
  std::vector<double> too_many(group.size() + 1);
  if (how == "report") group.report("loss", too_many);
  if (how == "keep") group.keep(too_many);
  if (how == "common") static_cast<void>(drover::common(configs, &config::lr));
  if (how == "prune") {
    for ([[maybe_unused]] const int epoch : group.epochs(3)) group.report("loss", values);
  }
  return how == "return" ? too_many : values;
}

TEST_CASE("a group's mistakes name their remedies") {
  drover::process_pool pool{with_workers(1)};
  const auto summary_of = [&](const char* how) {
    const support::scratch dir;
    drover::sweep_options options = in_stacks(dir.path(), 2);
    options.asha = drover::asha{};
    return drover::sweep<misuse>(pool, list_of(2), options, how).summary();
  };
  CHECK_THAT(summary_of("none"),
             ContainsSubstring("2 completed") && ContainsSubstring("loss 0.05"));
  CHECK_THAT(summary_of("report"), ContainsSubstring("one value of \"loss\" for each, but got 2"));
  CHECK_THAT(summary_of("keep"), ContainsSubstring("one element of a kept vector for each"));
  CHECK_THAT(summary_of("return"), ContainsSubstring("that its function returns"));
  CHECK_THAT(summary_of("common"),
             ContainsSubstring("2 completed") && ContainsSubstring("shape()"));
  CHECK_THAT(summary_of("prune"), ContainsSubstring("in a stack: call keep()"));
  CHECK_THROWS_WITH(
      drover::sweep<train>(pool, list_of(1), in_stacks(support::scratch().path(), 2), 1),
      ContainsSubstring("takes a single trial"));
  CHECK_THROWS_WITH(run(list_of(1), in_stacks(support::scratch().path(), 5000), 1),
                    ContainsSubstring("at most 4096"));
}

}  // namespace stacks
}  // namespace
}  // namespace learner
