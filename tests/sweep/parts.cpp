// The parts of a sweep that need no pool.

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <csignal>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stack>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/os/limits.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/run/admission.hpp>
#include <drover/sweep/detail/store/collect.hpp>
#include <drover/sweep/detail/store/fingerprint.hpp>
#include <drover/sweep/detail/store/journal.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/trial.hpp>

#include "support/forked.hpp"
#include "support/lone_trial.hpp"
#include "support/scratch.hpp"

namespace {

/// It holds itself with no container in between.
struct chain {
  std::shared_ptr<chain> next;
};

}  // namespace

template <>
struct drover::codec<chain> {
  static std::optional<chain> encode(const chain& from) {
    return from.next ? std::optional(*from.next) : std::nullopt;
  }
  static chain decode(const std::optional<chain>& next) {
    return {next ? std::make_shared<chain>(*next) : nullptr};
  }
};

namespace {

using namespace drover::detail::trials;
using Catch::Matchers::ContainsSubstring;

struct settings {
  double rate = 0;
  float dropout = 0;
  int layers = 0;
  std::string activation{};

  friend bool operator==(const settings&, const settings&) = default;
};

enum class colour : char { red, green };

struct assortment {
  settings inner;
  std::optional<std::uint64_t> large;
  std::variant<int, std::string> either;
  std::map<std::string, std::vector<double>> lists;
  std::tuple<bool, colour> pair;

  friend bool operator==(const assortment&, const assortment&) = default;
};

/// Each is two levels of JSON: an object and an array.
struct branch {
  std::vector<branch> twigs;
};

branch branch_of(int depth) {
  branch top;
  for (branch* last = &top; --depth > 0;) last = &last->twigs.emplace_back();
  return top;
}

/// A line of a journal, with a checksum that is right.
std::string with_checksum(const std::string& text) { return line_checksum(text) + ' ' + text; }

drover::trial trial_in(const std::filesystem::path& folder, const char* owner = "a") {
  return support::lone_trial({.owner = owner, .folder = folder});
}

/// Restores the numbers in `folder`, and returns the first if all are equal.
int restored(const std::filesystem::path& folder) {
  std::vector<int> numbers;
  REQUIRE(trial_in(folder).keep(numbers));
  REQUIRE(std::ranges::count(numbers, numbers.at(0)) == std::ssize(numbers));
  return numbers[0];
}

void save_numbers(const std::filesystem::path& folder, int value, std::size_t count = 100) {
  std::vector<int> numbers;
  drover::trial trial = trial_in(folder);
  trial.keep(numbers);
  numbers.assign(count, value);
  trial.save();
}

}  // namespace

TEST_CASE("a grid has every combination, the last field changing fastest") {
  const auto grid = drover::grid<settings>({.layers = 7})
                        .vary(&settings::rate, {1, 2})
                        .vary(&settings::activation, {"relu", "tanh"});
  CHECK(std::vector(grid.begin(), grid.end()) ==
        std::vector<settings>{
            {1, 0, 7, "relu"}, {1, 0, 7, "tanh"}, {2, 0, 7, "relu"}, {2, 0, 7, "tanh"}});
  CHECK_THROWS_AS(grid.vary(&settings::layers, {}), drover::error);
}

TEST_CASE("a random search follows its distributions, its seed and its smaller self") {
  const auto search = [](std::size_t count, std::uint64_t seed) {
    return drover::random_search<settings>(count, seed)
        .log_uniform(&settings::rate, 1e-4, 1)
        .uniform(&settings::dropout, 0.25, 0.75)
        .integer(&settings::layers, -1, 1)
        .choice(&settings::activation, {"relu", "tanh"});
  };
  const auto many = search(2000, 1);
  const auto about_half = [&](auto holds) {
    return std::abs(std::ranges::count_if(many, holds) - 1000) < 100;
  };
  CHECK(about_half([](const settings& s) { return s.rate < 1e-2; }));
  CHECK(about_half([](const settings& s) { return s.dropout < 0.5F; }));
  CHECK(about_half([](const settings& s) { return (s.rate < 1e-2) == (s.activation == "relu"); }));
  std::set<int> layers;
  for (const settings& each : many) layers.insert(each.layers);
  CHECK(layers == std::set{-1, 0, 1});
  const auto few = search(5, 1);
  CHECK(std::equal(few.begin(), few.end(), many.begin()));
  CHECK_FALSE(std::ranges::equal(few, search(5, 2)));
  CHECK_THROWS_WITH(few.log_uniform(&settings::rate, 0, 1), ContainsSubstring("above zero"));
  CHECK_THROWS_AS(few.uniform(&settings::rate, 2, 1), drover::error);
}

TEST_CASE("values survive as JSON text, exactly and under their fields' names") {
  const assortment value{.inner = {.rate = 1.0 / 3, .dropout = 0.1F, .activation = "\xff"},
                         .large = UINT64_MAX,
                         .either = "nan",
                         .lists = {{"a", {std::numeric_limits<double>::infinity(), 5e-324}}},
                         .pair = {true, colour::green}};
  const json stored = json::parse(encode(value).dump());
  CHECK(decode<assortment>(stored) == value);
  CHECK(stored["inner"]["dropout"].dump() == "0.1");
  CHECK(flatten(stored).front().first == "inner.rate");
}

TEST_CASE("half-precision numbers and adaptors are recorded, and told apart as arguments") {
  const auto halves = [](float last) {
    return std::tuple(std::vector{drover::float16(0.1F)}, drover::bfloat16(last));
  };
  const auto [small, large] = decode<decltype(halves(0))>(json::parse(encode(halves(3)).dump()));
  CHECK((small.at(0) == drover::float16(0.1F) && large == 3));
  CHECK(argument_of(halves(1)).fingerprint != argument_of(halves(2)).fingerprint);

  const std::stack<int> pile(std::deque{1, 2});
  CHECK(decode<std::stack<int>>(encode(pile)) == pile);
  CHECK(argument_of(pile).fingerprint !=
        argument_of(std::stack<int>(std::deque{2, 1})).fingerprint);
}

TEST_CASE("equal hashed containers are recorded alike, however they were filled") {
  std::unordered_map<int, int> rising;
  std::unordered_map<int, int> falling(1000);
  for (int i = 0; i != 20; ++i) {
    rising[i] = 1;
    falling[19 - i] = 1;
  }
  CHECK(encode(rising) == encode(falling));
  CHECK(decode<decltype(rising)>(encode(falling)) == rising);
}

TEST_CASE("a type's text names each part that decides how a record is read") {
  CHECK(type_text<std::variant<std::uint8_t, char, std::complex<float>, drover::bfloat16>>() ==
        "(uint8 | int8 | complex64 | bfloat16)");
  CHECK(type_text<std::stack<drover::float16>>() == "[float16]");
  CHECK(type_text<std::variant<std::monostate, std::tuple<>>>() == "({} | ())");
}

TEST_CASE("a type that holds itself through a codec has a text, and is recorded") {
  CHECK(type_text<chain>() == "..." + std::string(5, '?'));
  const auto pair = decode<chain>(encode(chain{std::make_shared<chain>()}));
  CHECK((pair.next && !pair.next->next));
}

TEST_CASE("an optional that holds an empty one is not recorded as empty") {
  using nested = std::optional<std::optional<int>>;
  for (const nested& value : {nested(), nested(std::in_place), nested(1)}) {
    CHECK(decode<nested>(encode(value)) == value);
  }
}

TEST_CASE("a recorded value that does not fit its type is refused, before any allocation") {
  CHECK(decode<std::int8_t>(json::parse("-128")) == -128);
  for (const char* text : {"128", "-129", "1.5", "1e300", "18446744073709551615"}) {
    CHECK_THROWS_AS(decode<std::int8_t>(json::parse(text)), json::exception);
  }
  CHECK_THROWS_AS(decode<std::size_t>(json::parse("-1")), json::exception);
  CHECK_THROWS_AS(decode<std::variant<int>>(json::parse("[1,0]")), json::exception);
  for (const char* text : {R"({"dtype":1,"shape":[1000000000000000],"data":"00"})",
                           R"({"dtype":15,"shape":[0],"data":""})"}) {
    CHECK_THROWS_WITH(decode<drover::shared_tensor>(json::parse(text)),
                      "a recorded tensor is damaged");
  }
}

TEST_CASE("a value may nest 1000 deep in a journal or a checkpoint, and no deeper is written") {
  const support::scratch dir;
  branch deepest = branch_of(500);
  make_folder(journal_folder(dir.path()));
  journal_writer writer(journal_file(dir.path(), 0), 0);
  writer.append(trial_record{.config = encode(deepest)});
  writer.flush();
  history known;
  const journal_reader reader(dir.path(), known);
  CHECK((encode(decode<branch>(known[0].definition->config)) == encode(deepest)));

  drover::trial trial = trial_in(dir.path());
  trial.keep(deepest);
  trial.save();
  branch read;
  CHECK(trial_in(dir.path()).keep(read));

  const auto too_deep = ContainsSubstring("nests over 1000 deep. Keep its nodes in one vector");
  CHECK_THROWS_WITH(encode(std::vector{deepest}), too_deep);
  CHECK_THROWS_WITH(
      writer.append(trial_record{.trial = 1, .config = json::array({encode(deepest)})}), too_deep);
  deepest = branch_of(501);
  CHECK_THROWS_WITH(trial.save(), too_deep);
}

TEST_CASE("JSON that nests without end is refused before the stack runs out") {
  const std::string endless = std::string(200'000, '[') + std::string(200'000, ']');
  const auto line = [](const std::string& config) {
    return with_checksum(R"({"trial":{"config":)" + config + R"(,"trial":0,"copy":0}})");
  };
  CHECK_FALSE(parse_journal_line(line(endless)));
  CHECK(parse_journal_line(line(R"("\")" + endless + '"')));  // brackets in a string do not nest

  const support::scratch dir;
  dir.write("trials/0/value.json", endless);
  CHECK_THROWS_AS(returned_value({.value_in_file = true}, dir.path()), drover::file_error);

  save_numbers(dir.path(), 1);
  const drover::metadata notes = drover::arena().load_all(dir / latest_file).metadata;
  const drover::tensor_ref text(endless.data(), drover::dtype::uint8, {std::ssize(endless)});
  const std::vector<drover::detail::named_ref> tensors{{values_tensor, text}};
  drover::save_safetensors(dir / latest_file, tensors, sealed(digest_of(tensors), notes));
  branch value;
  CHECK_THROWS_WITH(trial_in(dir.path()).keep(value), ContainsSubstring("nests over 1000 deep"));
}

TEST_CASE("a line over the limit is not written, and costs a reader only itself") {
  const support::scratch dir;
  const auto trial_of = [](std::size_t number, std::size_t size) {
    return trial_record{.trial = number, .config = std::string(size, 'x')};
  };
  const std::size_t longest = journal_line(trial_of(0, 40'000)).size() - 1;
  dir.write("journal/shard-0.log",
            journal_line(trial_of(0, 40'001)) + journal_line(trial_of(1, 40'000)));
  history known;
  journal_reader limited(dir.path(), known, longest);
  CHECK(ranking(known) == std::vector<std::size_t>{1});
  const auto path = journal_file(dir.path(), 0);
  journal_writer writer(path, std::filesystem::file_size(path), longest);
  CHECK_THROWS_WITH(writer.append(trial_of(2, 40'001)),
                    ContainsSubstring("over the journal's limit"));
  writer.append(trial_of(3, 40'000));
  writer.flush();
  limited.read_news();
  CHECK(ranking(known) == std::vector<std::size_t>{1, 3});
  history all;
  const journal_reader reader(dir.path(), all);
  CHECK(ranking(all) == std::vector<std::size_t>{0, 1, 3});
}

TEST_CASE("a right checksum does not make a line's contents trusted") {
  const auto end_with = [](const std::string& trial, const std::string& error) {
    return parse_journal_line(
        with_checksum(R"({"end":{"trial":)" + trial + R"(,"error":)" + error +
                      R"(,"attempt":1,"outcome":"failed","value":null,"value_in_file":false}})"));
  };
  CHECK(end_with("0", R"({"hex":"ff"})"));
  CHECK_FALSE(end_with("0", R"({"hex":"zz"})"));
  CHECK_FALSE(end_with("1e300", R"("")"));

  history known;
  for (const std::size_t trial : {SIZE_MAX, SIZE_MAX / 64}) {
    known.apply(progress_record{.trial = trial, .epochs = 1, .rung = 1});
  }
  CHECK(known.survives({.trial = SIZE_MAX / 64, .rung = 1, .value = 1}, {}));
  CHECK_FALSE(known.survives({.trial = SIZE_MAX, .rung = 1, .value = 1}, {}));
}

TEST_CASE("a hash depends on every byte, and not on how they arrive") {
  std::string bytes(37, 'x');
  const std::uint64_t whole = digest().add(bytes).value();
  for (std::size_t i = 0; i != bytes.size(); ++i) {
    CHECK(digest().add(bytes.substr(0, i)).add(bytes.substr(i)).value() == whole);
    CHECK(digest().add(std::string(bytes).replace(i, 1, "y")).value() != whole);
  }
}

TEST_CASE("a replayed report replaces the earlier one, in whichever order journals are read") {
  const std::vector<record> early{
      progress_record{.attempt = 1, .points = {{"loss", 1, 5}, {"loss", 2, 0.1}}},
      end_record{.attempt = 1, .outcome = outcome::failed}};
  const std::vector<record> late{
      progress_record{.attempt = 2, .points = {{"loss", 1, 5}, {"loss", 2, 4}, {"loss", 2, 3}}},
      end_record{.attempt = 2, .outcome = outcome::completed}};
  for (const auto& order : {std::array{early, late}, std::array{late, early}}) {
    history known({.metric = "loss"});
    for (const auto& records : order) {
      for (const record& each : records) known.apply(each);
    }
    CHECK(known[0].points.size() == 2);
    CHECK(known.score(0) == 3);
    CHECK(known.status(0) == drover::trial_status::completed);
  }
}

TEST_CASE("a damaged line costs only itself, and a newer format is refused") {
  const support::scratch dir;
  std::string damaged = journal_line(trial_record{.trial = 0, .config = 10});
  damaged[damaged.find("10", 9)] = '2';
  dir.write("journal/shard-3.log", damaged +
                                       journal_line(end_record{.outcome = outcome::completed}) +
                                       journal_line(trial_record{.trial = 1, .config = 11}));
  history known;
  const journal_reader reader(dir.path(), known);
  CHECK((!known.defines(0) && !known.finished(0) && known.defines(1)));
  const auto numbered = number_configs(dir.path(), known, {12, 11, 13}, 1);
  CHECK((numbered[0].trial == 0 && numbered[1].trial == 1 && numbered[2].trial == 2));

  dir.write("journal/shard-4.log", journal_line(run_record{.version = 3}));
  CHECK_THROWS_WITH(journal_reader(dir.path(), known), ContainsSubstring("format version 3"));
}

TEST_CASE("a record's absent fields take their defaults, and what is unknown is never guessed") {
  const auto line = [](const char* text) { return parse_journal_line(with_checksum(text)); };
  const auto end = std::get<end_record>(line(R"({"end":{"trial":4,"later":1}})").value());
  CHECK((end.trial == 4 && end.outcome == outcome::interrupted));
  CHECK_THROWS_WITH(line(R"({"end":{"trial":4,"outcome":"napping"}})"),
                    ContainsSubstring("\"napping\". Use a newer drover"));
  CHECK_THROWS_WITH(line(R"({"fork":{}})"), ContainsSubstring("\"fork\". Use a newer drover"));
  CHECK_THROWS_AS(decode<settings>(json::parse(R"({"rate":1})")), json::exception);
}

TEST_CASE("a rung keeps the same trials as counting all that are ahead would") {
  drover::generator random(3);
  for (const bool maximize : {false, true}) {
    const objective goal{.metric = "m", .maximize = maximize};
    const drover::asha rule{.reduction = maximize ? 2 : 3};
    rung level;
    std::map<std::size_t, double> values;
    for (int turn = 0; turn != 400; ++turn) {
      const auto trial = static_cast<std::size_t>(random.below(150));
      const double own = random.below(10) == 0 ? NAN : static_cast<double>(random.below(30));
      level.enter(trial, values[trial] = own, goal);
      const auto ahead = std::ranges::count_if(values, [&](const auto& other) {
        return other.first < trial ? !goal.better(own, other.second)
                                   : goal.better(other.second, own);
      });
      REQUIRE(level.survives(trial, rule) ==
              (ahead < std::max<std::ptrdiff_t>(std::ssize(values) / rule.reduction, 1)));
    }
  }
}

TEST_CASE("a kill at any system call of a save leaves the old checkpoint or the new") {
  const support::scratch dir;
  std::set<int> seen;
  for (int calls = 0, status = 0; calls == 0 || !WIFEXITED(status); ++calls) {
    save_numbers(dir.path(), 1);
    const pid_t child = ::fork();
    if (child == 0) {
      ::setenv("TMPDIR", "/dev/shm", 1);  // another file system, which a rename cannot cross
      std::vector<int> numbers;
      drover::trial trial = trial_in(dir.path());
      trial.keep(numbers);
      std::ranges::fill(numbers, 2);
      if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) ::_exit(1);
      std::raise(SIGSTOP);
      trial.save();
      ::_exit(0);
    }
    ::waitpid(child, &status, 0);
    if (WIFEXITED(status)) SKIP("this system forbids ptrace");
    for (int i = 0; i != calls && WIFSTOPPED(status); ++i) {
      ::ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
      ::waitpid(child, &status, 0);
    }
    if (WIFSTOPPED(status)) {
      ::kill(child, SIGKILL);
      ::waitpid(child, &status, 0);
    }
    seen.insert(restored(dir.path()));
    for (const auto& entry : std::filesystem::directory_iterator(dir.path())) {
      REQUIRE(entry.path().extension() == ".safetensors");
    }
  }
  CHECK(seen == std::set{1, 2});
}

TEST_CASE("a full disk is an error that leaves the last checkpoint") {
  const support::scratch dir;
  const std::string outcome = support::forked([&] {
    if (!support::mount_private_tmpfs(dir.path(), "64k")) return support::no_namespaces;
    save_numbers(dir.path(), 1);
    try {
      save_numbers(dir.path(), 2, 50'000);
    } catch (const drover::file_error& e) {
      return drover::detail::concat(e.code().value(), ' ', restored(dir.path()));
    }
    return std::string("saved");
  });
  if (outcome == support::no_namespaces) SKIP(outcome);
  CHECK(outcome == drover::detail::concat(ENOSPC, " 1"));
}

TEST_CASE("a use of a trial that could not resume exactly is explained") {
  const support::scratch dir;
  int value = 0;
  std::string other;
  drover::trial trial = trial_in(dir.path());
  CHECK_THROWS_WITH(trial.save(), ContainsSubstring("nothing to save"));
  trial.keep(value);
  CHECK_THROWS_WITH(trial.keep(other), ContainsSubstring("one checkpoint"));
  for (const int epoch : trial.epochs(5)) {
    trial.save();
    CHECK_NOTHROW(trial.report("loss", 1));
    if (epoch == 1) break;
  }
  CHECK_NOTHROW(trial.report("test", 1));
  CHECK(*trial.epochs(5).begin() == 2);

  CHECK_THROWS_WITH(trial_in(dir.path(), "b").keep(value), ContainsSubstring("another config"));
  CHECK_THROWS_WITH(trial_in(dir.path()).keep(value, other), ContainsSubstring("now keeps 2"));
  CHECK_THROWS_WITH(trial_in(dir.path()).keep(other), ContainsSubstring("does not hold"));
}

TEST_CASE("the CPUs and memory that Slurm granted are limits, enforced or not") {
  const std::string limits = support::forked([] {
    using namespace drover::detail;
    const auto now = [] {
      return concat(cpu_budget(), ' ', memory_gauge().read().total >> 20U, ';');
    };
    ::setenv("SLURM_CPUS_ON_NODE", "2", 1);
    ::setenv("SLURM_GTIDS", "4,5", 1);
    ::setenv("SLURM_MEM_PER_NODE", "200", 1);
    const std::string shared = now();
    ::setenv("SLURM_CPUS_ON_NODE", "64", 1);
    ::setenv("SLURM_CPUS_PER_TASK", "1", 1);
    ::setenv("SLURM_MEM_PER_CPU", "70", 1);
    return shared + now();
  });
  CHECK(limits == "1 100;1 70;");
}

TEST_CASE("the summary names what held trials back, and the option to change") {
  history known;
  known.apply(trial_record{});
  known.apply(progress_record{.attempt = 1, .seconds = 100, .waited = 5});
  CHECK_THAT(summarise(known, "runs"),
             !ContainsSubstring("Starved") && !ContainsSubstring("memory"));
  known.apply(progress_record{.attempt = 1, .seconds = 100, .waited = 60});
  known.apply(attempt_record{.attempt = 1, .held_back = 90});
  CHECK_THAT(
      summarise(known, "runs"),
      ContainsSubstring("60% of the time waiting for batches. Lower pool_options::workers") &&
          ContainsSubstring("waited 1m30s") && ContainsSubstring("gpu_memory"));
}
