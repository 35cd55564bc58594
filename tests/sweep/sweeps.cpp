// Whole sweeps on real pools, with real kills. The model is a stand-in whose weights depend on
// every step that it has taken.

#include <sys/wait.h>

#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/sweep.hpp>
#include <drover/sweep/detail/store/journal.hpp>

#include "support/forked.hpp"
#include "support/python.hpp"
#include "support/rounds.hpp"
#include "support/scratch.hpp"
#include "sweep/subject.hpp"

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using drover::trial_status;
using drover::detail::concat;
using drover::detail::read_text;
using support::occurrences;

struct config {
  double level = 0;
  std::string quirk{};
};

using weights = std::array<std::uint64_t, 2>;
using results = drover::sweep_results<config, weights>;

/// While the file that HOLD names exists, trials wait here for a stop, and leave their pids in it.
void hold(const drover::trial& trial) {
  const char* const path = std::getenv("HOLD");
  if (path == nullptr || !fs::exists(path)) return;
  std::ofstream(path, std::ios::app) << concat(::getpid(), '\n');
  std::printf("trial %zu holds\n", trial.number());
  while (!drover::this_task::stop_requested() && fs::exists(path)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

double loss_of(const config& c, int epoch) {
  if (c.quirk == "diverge" && epoch > 0) return std::nan("");
  return c.level + (1.0 / (1 + (c.quirk == "plateau" ? std::min(epoch, 2) : epoch)));
}

weights train(drover::trial& trial, const config& c, int epochs, drover::shared_tensor data) {
  weights model{trial.seed(), 0};
  int step = 0;
  trial.keep(model, step);
  for (const int epoch : trial.epochs(epochs)) {
    if (epoch == 2 && c.quirk == "throw" && std::getenv("MENDED") == nullptr) {
      throw std::runtime_error("bad luck");
    }
    if (epoch == 2 && c.quirk == "die" && drover::this_task::attempt() == 1) std::raise(SIGKILL);
    while (step != 4) {
      model[0] = drover::generator(model[0] + data.item<std::uint8_t>()).fork(epoch)();
      ++model[1];
      ++step;
      if (epoch == 2 && step >= 2) hold(trial);
      trial.interruption_point();
    }
    step = 0;
    trial.report("loss", loss_of(c, epoch));
    trial.report("noise", static_cast<double>(model[0] % 1000));
    trial.save();
  }
  return model;
}

std::optional<drover::process_pool<>> pool_of_main;

drover::process_pool<>& shared_pool() { return *pool_of_main; }

drover::shared_tensor data_of(std::uint8_t value) {
  return drover::arena().copy(std::vector{value});
}

std::vector<config> levels(int count) {
  std::vector<config> configs;
  for (int i = 0; i != count; ++i) configs.push_back({.level = 1.0 * i});
  return configs;
}

drover::sweep_options in(const fs::path& dir) {
  return {.dir = dir, .minimize = "loss", .quiet = true};
}

template <class Search = const std::vector<config>&>
results run(Search&& search, const drover::sweep_options& options, int epochs = 4,
            drover::process_pool<>& pool = shared_pool()) {
  return drover::sweep<train>(pool, search, options, epochs, data_of(1));
}

constexpr int subject_trials = 8;
constexpr int subject_epochs = 30;

/// The sweep of `support::subject` and of the Slurm check.
int subject_main(const fs::path& dir) try {
  drover::process_pool pool{
      {.workers = std::getenv("SLURM_JOB_ID") != nullptr ? 0U : 2U, .threads_per_worker = 1}};
  std::fprintf(stderr, "%zu worker(s)\n", pool.options().workers);
  if (const char* const limit = std::getenv("FILE_LIMIT")) {
    support::lower_limit(RLIMIT_FSIZE, std::stoul(limit));
  }
  static_cast<void>(
      run(levels(subject_trials), {.dir = dir, .minimize = "loss"}, subject_epochs, pool));
  return 0;
} catch (const drover::error& e) {
  std::fprintf(stderr, "%s\n", e.what());
  return 1;
}

results subject_results(const fs::path& dir) {
  return run(levels(subject_trials), in(dir), subject_epochs);
}

void require_same(const results& got, const results& wanted) {
  INFO(got.summary());
  REQUIRE(got.finished());
  REQUIRE(got.size() == wanted.size());
  for (std::size_t rank = 0; rank != got.size(); ++rank) {
    REQUIRE(got[rank].config.level == wanted[rank].config.level);
    REQUIRE(got[rank].value == wanted[rank].value);
    REQUIRE(got[rank].metrics == wanted[rank].metrics);
    REQUIRE(got[rank].epochs == wanted[rank].epochs);
  }
}

const results& unbroken_subject() {
  static const results all = subject_results(support::scratch().path());
  return all;
}

/// A variable of the environment, for as long as this lives.
struct variable {
  variable(const char* key, const std::string& value) : name(key) {
    ::setenv(key, value.c_str(), 1);
  }
  variable(const variable&) = delete;
  variable& operator=(const variable&) = delete;
  ~variable() { ::unsetenv(name); }
  const char* name;
};

double score_only(drover::trial& /*trial*/, double value) { return value; }

/// Halves the interval around the best level so far. It asks for two, and then waits for both.
struct bisection {
  std::optional<config> ask() {
    if (asked == 6 || asked - told.size() == 2 || (asked % 2 == 0 && asked != told.size()))
      return {};
    const double centre = told.empty() ? 8 : std::min(told.begin()->second, 8.0);
    if (asked % 2 == 0) base = centre;
    return config{.level = asked++ % 2 == 0 ? base / 2 : base * 1.5};
  }
  void tell(const config& c, double score) { told.emplace(score, c.level); }

  std::size_t asked = 0;
  double base = 0;
  std::multimap<double, double> told;
};

/// Warms up until it breaks, then trains, and dies once in the second loop.
double in_two_phases(drover::trial& trial, const config& /*unused*/) {
  double steps = 0;
  trial.keep(steps);
  for (const int epoch : trial.epochs(10)) {
    if (epoch == 2) break;
    steps += 1;
    trial.save();
  }
  for (const int epoch : trial.epochs(6)) {
    if (epoch == 4 && drover::this_task::attempt() == 1) std::raise(SIGKILL);
    steps += 100;
    trial.save();
  }
  return steps;
}

}  // namespace

TEST_CASE("a sweep ranks its trials, and a second run only reads them") {
  const support::scratch dir;
  const results first = run({{.level = 2}, {.level = 1}, {.level = 1}}, in(dir.path()));
  CHECK(first.best().number == 1);
  CHECK(first.best().score == 1.25);
  CHECK(first.best().metrics.at("loss").at(2) == 1.5);
  CHECK(first.best().value->at(1) == 16);
  CHECK(first[0].value != first[1].value);  // equal configs have different seeds
  CHECK(fs::equivalent(dir / "best.safetensors", first.best().best_model));
  const results second = run({{.level = 2}, {.level = 1}, {.level = 1}}, in(dir.path()));
  require_same(second, first);
  for (const auto& each : second) CHECK(each.attempts == 1);
}

TEST_CASE("kills of the whole process tree lose nothing and repeat nothing") {
  drover::generator random(2);
  std::size_t restarts = 0;
  const int kills = support::rounds(30, 200);
  for (int left = kills; left > 0;) {
    ::alarm(240);  // the watchdog's limit is for each sweep
    const support::scratch dir;
    left -= support::finish_despite_kills(dir.path(), left, random);
    CHECK(occurrences(read_text(dir / "results.csv"), ",completed,") == subject_trials);
    const results got = subject_results(dir.path());
    require_same(got, unbroken_subject());
    CHECK(occurrences(support::journal_of(dir.path()), "{\"end\"") == subject_trials);
    for (const auto& each : got) restarts += each.attempts - 1;
  }
  CHECK(std::cmp_greater(restarts, kills / 2));
}

TEST_CASE("a journal that is cut at any byte resumes, and then has nothing left to do") {
  const support::scratch dir;
  const std::vector<config> configs = levels(1);
  const results whole = run(configs, in(dir.path()), 1);
  const std::string journal = support::journal_of(dir.path());
  for (std::size_t size = 0; size <= journal.size(); ++size) {
    const bool at_end_of_line =
        size == journal.size() ||
        journal.substr(size > 0 ? size - 1 : 0, 2).find('\n') != std::string::npos;
    if (!at_end_of_line && !support::is_sampled(size)) continue;
    INFO("cut at " << size);
    ::alarm(240);
    dir.write("journal/shard-0.log", journal.substr(0, size));
    require_same(run(configs, in(dir.path()), 1), whole);
    drover::detail::trials::history known({.metric = "loss"});
    const drover::detail::trials::journal_reader again(dir.path(), known);
    REQUIRE(known.finished(0));
    REQUIRE(occurrences(support::journal_of(dir.path()), "{\"end\"") == 1);
  }
}

TEST_CASE("preemption saves each running trial mid-epoch, even with nobody reading the output") {
  const support::scratch dir;
  {
    const variable held("HOLD", dir.write("hold", ""));
    auto output = drover::detail::make_pipe();
    support::subject sweep({dir.path()}, output.write.get());
    REQUIRE(sweep.run_until([&] { return occurrences(read_text(dir / "hold"), "\n") == 2; }));
    output = {};
    const std::string workers = read_text(dir / "hold");
    for (const auto pid : drover::detail::split(workers, "\n")) {
      ::kill(std::stoi(std::string(pid)), SIGTERM);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // as a scheduler might
    ::kill(sweep.pid(), SIGTERM);
    CHECK((WIFSIGNALED(sweep.wait()) && WTERMSIG(sweep.wait()) == SIGTERM));
  }
  CHECK_THAT(read_text(dir / "logs/1.log"), ContainsSubstring("trial 1 holds"));
  CHECK_THAT(read_text(dir / "results.csv"), !ContainsSubstring("failed"));
  for (const char* number : {"0", "1"}) {
    const auto saved = drover::arena().load_all(dir / "trials" / number / "latest.safetensors");
    const auto mark = drover::detail::trials::json::parse(saved.metadata.at("drover.trial"));
    CHECK((mark["epochs"] == 2 && mark["mid_epoch"] == true));
    CHECK(mark["points"].size() == 4);  // none is from the epoch in hand
  }
  require_same(subject_results(dir.path()), unbroken_subject());
}

TEST_CASE("a trial that dies is retried from its checkpoint, and one that fails can be mended") {
  const support::scratch dir;
  const std::vector<config> configs{{.quirk = "throw"}, {.level = 1, .quirk = "die"}};
  drover::sweep_options options = in(dir.path());
  options.task.retries = 1;
  const results first = run(configs, options);
  CHECK(first.best().config.quirk == "die");
  CHECK(first.best().attempts == 2);
  CHECK(occurrences(support::journal_of(dir.path()), R"("metric":"loss","epoch":1,)") == 4);
  CHECK(first[1].status == trial_status::failed);
  CHECK_THAT(first[1].error, ContainsSubstring("bad luck"));
  CHECK_THAT(read_text(first[1].log), ContainsSubstring("bad luck"));
  CHECK_FALSE(first.finished());

  const variable mended("MENDED", "1");
  drover::process_pool pool{{.workers = 1, .threads_per_worker = 1}};
  const results second = run(configs, options, 4, pool);
  CHECK(second.finished());
  CHECK(second.best().attempts == 3);
  CHECK(second.best().value->at(1) == 16);
}

TEST_CASE("a trial continues in the loop that it had reached") {
  const support::scratch dir;
  drover::process_pool pool{{.workers = 1, .retries = 1}};
  const auto done = drover::sweep<in_two_phases>(pool, std::vector<config>(1), in(dir.path()));
  CHECK(done[0].attempts == 2);
  CHECK(done[0].value == 302);  // epochs 0 and 1, then 3 to 5
}

TEST_CASE("configs can be added and reordered, but a different sweep is refused untouched") {
  const support::scratch dir;
  const auto small = drover::grid<config>().vary(&config::level, {1, 3});
  const auto large = drover::grid<config>().vary(&config::level, {3, 2, 1});
  const results first = run(small, in(dir.path()));
  const results extended = run(large, in(dir.path()));
  require_same(extended, run(large, in(support::scratch().path())));
  CHECK(extended[2].number == first[1].number);
  CHECK(extended[2].attempts == 1);

  const std::string journal = support::journal_of(dir.path());
  CHECK_THROWS_WITH(run(levels(3), in(dir.path())), ContainsSubstring(R"({"level":3.0,)"));
  CHECK_THROWS_WITH(run(large, in(dir.path()), 5), ContainsSubstring("was 4, and is now 5"));
  CHECK_THROWS_WITH(drover::sweep<train>(shared_pool(), large, in(dir.path()), 4, data_of(2)),
                    ContainsSubstring("argument 2 after the config was uint8 [1]"));
  CHECK_THROWS_WITH(drover::sweep<score_only>(shared_pool(), std::vector{1.0}, in(dir.path())),
                    ContainsSubstring("config type was {level: float64, quirk: string}"));
  CHECK_THROWS_WITH(run(large, {.dir = dir.path(), .maximize = "loss"}), ContainsSubstring("goal"));
  CHECK(support::journal_of(dir.path()) == journal);
}

TEST_CASE("a diverged trial ranks last, whichever way is better") {
  const bool maximize = GENERATE(false, true);
  const support::scratch dir;
  drover::sweep_options options = in(dir / "returned");
  if (maximize) std::swap(options.minimize, options.maximize);
  const auto returned =
      drover::sweep<score_only>(shared_pool(), std::vector{std::nan(""), 1.0, 2.0}, options);
  CHECK(returned.best().config == (maximize ? 2 : 1));
  CHECK(returned[2].status == trial_status::diverged);
  CHECK(std::isnan(*returned[2].value));

  options.dir = dir / "reported";
  const results reported = run({{.level = maximize ? 9.0 : -9.0, .quirk = "diverge"}, {}}, options);
  CHECK(reported.best().number == 1);
  CHECK_FALSE(reported[1].score);
}

TEST_CASE(
    "successive halving ends poor trials at its rungs, judging by those of earlier runs too") {
  const support::scratch dir;
  drover::sweep_options options = in(dir.path());
  options.asha = {.first_rung = 2, .reduction = 2};
  std::optional<results> got;
  std::vector<config> configs;
  for (const double level : {1.0, 5.0, 0.0, 0.5}) {
    configs.push_back({.level = level});
    got = run(configs, options, 9);
  }
  std::map<double, int> epochs;
  for (const auto& each : *got) epochs[each.config.level] = each.epochs;
  CHECK(epochs == std::map<double, int>{{0, 9}, {0.5, 4}, {1, 9}, {5, 2}});
  CHECK((*got)[3].status == trial_status::pruned);
}

TEST_CASE("patience ends a trial that has stopped improving") {
  const support::scratch dir;
  drover::sweep_options options = in(dir.path());
  options.patience = 2;
  const results got = run({{}, {.level = 1, .quirk = "plateau"}}, options, 9);
  CHECK((got[0].status == trial_status::completed && got[0].epochs == 9));
  CHECK((got[1].status == trial_status::completed && got[1].epochs == 5));
  CHECK(got[1].stopped_by == drover::stop_reason::patience);
}

TEST_CASE("a search of the user's own hears each result once, also when it is continued") {
  const support::scratch dir;
  bisection search;
  const results first = run(search, in(dir.path()));
  CHECK(first.size() == 6);
  CHECK(first.best().config.level == 1);
  bisection again;
  const results second = run(again, in(dir.path()));
  CHECK(again.told == search.told);
  for (const auto& each : second) CHECK(each.attempts == 1);
}

TEST_CASE("a copy waits for another's trials, and takes them over when that one is killed") {
  const support::scratch dir;
  const variable held("HOLD", dir.write("hold", ""));
  support::subject first({dir.path()});
  REQUIRE(first.run_until([&] { return occurrences(read_text(dir / "hold"), "\n") == 2; }));
  const variable free("HOLD", dir / "nothing");
  support::subject second({dir.path()});
  const auto completed = [&] {
    return occurrences(read_text(dir / "journal/shard-1.log"), R"("outcome":"completed")");
  };
  REQUIRE(second.run_until(
      [&] { return completed() >= subject_trials - 4; }));  // it has two more in hand
  first.kill_tree();
  REQUIRE(second.wait() == 0);
  CHECK(completed() == subject_trials);
  require_same(drover::read_sweep<config, weights>(dir.path()), unbroken_subject());
}

TEST_CASE("a copy that was cut off and comes back changes nothing that another has taken") {
  const support::scratch dir;
  const fs::path folder = dir / "run";
  const variable held("HOLD", dir.write("hold", ""));
  auto output = drover::detail::make_pipe();
  support::subject cut_off({folder}, output.write.get());
  output.write = {};
  REQUIRE(cut_off.run_until([&] { return occurrences(read_text(dir / "hold"), "\n") == 2; }));
  const std::string workers = read_text(dir / "hold");
  const auto signal_workers = [&](int signal) {
    for (const auto pid : drover::detail::split(workers, "\n"))
      ::kill(std::stoi(std::string(pid)), signal);
  };
  signal_workers(SIGSTOP);
  ::kill(cut_off.pid(), SIGSTOP);
  fs::remove(folder / "lock");  // as a file server forgets its locks
  fs::remove(dir / "hold");
  require_same(subject_results(folder), unbroken_subject());

  const auto contents = [&] {
    std::map<fs::path, std::string> all;
    for (const auto& each : fs::recursive_directory_iterator(folder)) {
      if (each.path().parent_path() != folder / "logs") all[each.path()] = read_text(each.path());
    }
    return all;
  };
  const auto before = contents();
  signal_workers(SIGCONT);
  ::kill(cut_off.pid(), SIGCONT);
  CHECK_THAT(drover::detail::read_all(output.read.get()),
             ContainsSubstring("this copy was cut off"));
  CHECK(WEXITSTATUS(cut_off.wait()) == 1);
  CHECK((contents() == before));
}

TEST_CASE("a folder that an earlier release divided into shards continues") {
  const support::scratch dir;
  fs::copy(fs::path(__FILE__).parent_path() / "stored/shards_version_2", dir.path(),
           fs::copy_options::recursive);
  const results got = subject_results(dir.path());
  require_same(got, unbroken_subject());
  CHECK(std::ranges::count(got, 2U, &results::value_type::attempts) == 2);
}

TEST_CASE("a journal that cannot grow is an error, and the sweep continues when it can") {
  const support::scratch dir;
  REQUIRE(unbroken_subject().finished());
  const variable limit("FILE_LIMIT", "20000");
  auto output = drover::detail::make_pipe();
  support::subject sweep({dir.path()}, output.write.get());
  output.write = {};
  CHECK_THAT(drover::detail::read_all(output.read.get()),
             ContainsSubstring("shard-0.log\": File too large"));
  CHECK(WEXITSTATUS(sweep.wait()) == 1);
  require_same(subject_results(dir.path()), unbroken_subject());
}

TEST_CASE("TensorBoard and Python's CSV parser read the results as they were given") {
  const support::scratch dir;
  const std::vector<config> configs{{.level = -1, .quirk = "=1+1"},
                                    {.level = 1, .quirk = "</td><img src=x>,\"é\"\n&amp;"},
                                    {.level = 2, .quirk = "caf\xe9"},
                                    {.level = 3, .quirk = "diverge"}};
  CHECK(run(configs, in(dir.path()))[2].config.quirk == "caf\xe9");
  support::run_python({READ_OUTPUTS_SCRIPT, dir.path()});
}

TEST_CASE("options that make no sense are explained") {
  const support::scratch dir;
  const auto refusal = [](const drover::sweep_options& options, const char* reason) {
    CHECK_THROWS_WITH(run(levels(1), options), ContainsSubstring(reason));
  };
  refusal({}, "needs a folder");
  refusal({.dir = dir / "a", .minimize = "a", .maximize = "b"}, "not both");
  refusal({.dir = dir / "a", .task = {.seed = 1}}, "sweep_options::seed");
  refusal({.dir = dir / "a", .task = {.log = "a.log"}}, "name, seed and log");
  refusal({.dir = dir / "a", .patience = 1}, "needs a metric");
  refusal({.dir = dir / "a", .minimize = "a", .asha = drover::asha{.reduction = 1}}, "at least 2");
  refusal({.dir = dir.write("file", "") / "a"}, "cannot create");

  const results misspelt = run(levels(1), {.dir = dir / "b", .minimize = "los", .quiet = true});
  CHECK_THROWS_WITH(misspelt.best(), ContainsSubstring("They reported \"loss\", \"noise\""));
  CHECK(run(levels(1), in(dir / "b")).best().score == 0.25);
}

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject") return subject_main(argv[2]);
  pool_of_main.emplace(
      drover::pool_options{.workers = 2, .threads_per_worker = 1, .handle_signals = false});
  const int status = Catch::Session().run(argc, argv);
  pool_of_main.reset();
  return status;
}
