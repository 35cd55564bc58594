// An input is a journal. A line that starts with "{" is given its checksum, so that changes reach
// what lies behind it. Configs and values are then read as a user's type.

#include <array>
#include <bitset>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include <drover/sweep/detail/store/journal.hpp>
#include <drover/sweep/detail/store/ranking.hpp>

#include "support/scratch.hpp"
#include "target.hpp"

namespace fuzz {

// Fields have names only in a type with linkage.
struct setting {  // NOLINT(misc-use-internal-linkage)
  std::variant<std::int8_t, std::string, std::complex<float>, std::bitset<3>> choice{};
  std::optional<std::optional<std::tuple<bool, drover::dtype>>> maybe{};
  std::optional<drover::shared_tensor> weights{};
  std::vector<setting> parts{};
};

namespace {

using namespace drover::detail;
using namespace drover::detail::trials;

void check_value(const json& stored) {
  static const drover::arena keeps_segments_open;
  std::optional<setting> value;
  try {
    value = decode<setting>(stored);
  } catch (const drover::out_of_memory&) {
    require(false, "a tensor's size is checked before it is allocated");
  } catch (const drover::error&) {
    return;
  } catch (const json::exception&) {
    return;
  }
  const std::string text = encode(*value).dump();
  const auto again = decode<setting>(json::parse(text));
  require(encode(again).dump() == text, "a value can be recorded and read again");
}

/// All that a sweep asks of its history, as text.
std::string interrogate(const history& known) {
  std::string account = std::to_string(known.runs().size());
  for (const std::size_t number : ranking(known)) {
    const trial_history& trial = known[number];
    const std::optional<double> score = known.score(number);
    require(!score || std::isfinite(*score), "a score is finite");
    require(!known.finished(number) || trial.end, "a finished trial has an end");
    account += concat(' ', number, to_string(known.status(number)), score.value_or(0),
                      trial.last_attempt(), trial.points.size(), trial.seconds(), trial.waited());
  }
  return account + std::to_string(leader(known).value_or(0));
}

history empty_history() { return history({.metric = "loss"}); }

/// Nothing if the journal is refused.
std::optional<std::string> replay_lines(std::string_view text) {
  history known = empty_history();
  for (const std::string_view line : split(text.substr(0, text.rfind('\n') + 1), "\n")) {
    std::optional<record> entry;
    try {
      entry = parse_journal_line(line);
      if (entry) known.apply(*entry);
    } catch (const drover::error& e) {
      const std::string_view why = e.what();
      require(why.starts_with("it has ") || why.starts_with("trial "),
              "only a newer format or a clash refuses a whole journal");
      return std::nullopt;
    }
    if (!entry) continue;
    const std::string written = journal_line(*entry);
    const auto again = parse_journal_line(std::string_view(written).substr(0, written.size() - 1));
    require(again && journal_line(*again) == written, "a record can be written and read again");
    if (const auto* verdict = std::get_if<verdict_record>(&*entry); verdict && verdict->rung > 0) {
      static_cast<void>(known.survives(*verdict, {}));
    }
  }
  known.drop_undefined();
  for (const auto& [number, trial] : known.trials()) {
    if (trial.definition) check_value(trial.definition->config);
    if (trial.end && !trial.end->value.is_null()) check_value(trial.end->value);
  }
  return interrogate(known);
}

/// The same through a file, which another copy writes in two parts.
std::optional<std::string> replay_file(std::string_view text) {
  static const support::scratch dir;
  history known = empty_history();
  try {
    const auto path = dir.write("journal/shard-1.log", "");
    journal_reader reader(dir.path(), known);
    for (const auto part : {text.substr(0, text.size() / 2), text.substr(text.size() / 2)}) {
      std::ofstream(path, std::ios::app) << part;
      reader.read_news();
    }
  } catch (const drover::file_error&) {
    return std::nullopt;
  }
  known.drop_undefined();
  return interrogate(known);
}

}  // namespace

std::vector<std::string> seeds() {
  const setting leaf{.choice = "\xff", .maybe = {{{true, drover::dtype::int8}}}};
  const setting tensor{.weights = drover::arena().copy(std::vector<std::int16_t>{1, 2})};
  const setting rich{.choice = std::bitset<3>(5),
                     .parts = {leaf, {.choice = std::complex<float>(0.1F, 2)}}};
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<record> records{
      run_record{.sweep = {.arguments = {"1"}}, .goal = {.metric = "loss"}},
      trial_record{.trial = 0, .config = encode(rich)},
      trial_record{.trial = 1, .config = encode(tensor)},
      attempt_record{.attempt = 1, .host = "host", .ended = 2.5},
      progress_record{
          .attempt = 1, .epochs = 1, .planned = 2, .points = {{"loss", 1, 3}}, .rung = 3},
      progress_record{.trial = 1, .attempt = 2, .points = {{"loss", 1, 2}, {"loss", 2, infinity}}},
      end_record{.attempt = 1, .outcome = outcome::pruned, .value = encode(leaf)},
      end_record{.trial = 1, .attempt = 2, .outcome = outcome::failed, .error = "why"},
      plan_record{.trials = 9},
      verdict_record{.epochs = 1, .rung = 1, .value = 3, .stop = "asha"},
      generation_record{.next = 2,
                        .replaced = {1},
                        .forks = {{.trial = 2, .config = encode(leaf), .repeats = 2, .parent = 0}}},
      extension_record{.epochs = 4, .trials = {{.after_attempt = 1, .planned = 2}}}};
  std::vector<std::string> all{"", journal_line(records[1])};
  for (const record& each : records) {
    all.push_back(journal_line(each).substr(9));
    all[0] += all.back();
  }
  all.push_back(concat(R"({"trial":{"config":)", std::string(1010, '['), std::string(1010, ']'),
                       R"(,"trial":0,"copy":0}})", '\n'));
  return all;
}

void test(std::string_view input) {
  std::string text;
  for (const std::string_view line : split(input, "\n")) {
    if (line.starts_with('{')) text += line_checksum(line) + ' ';
    text.append(line) += '\n';
  }
  if (!text.empty() && input.ends_with('~')) text.pop_back();  // a torn line
  const std::optional<std::string> account = replay_lines(text);
  // A real file is slow, so only some inputs get one.
  if (input.size() % 16 == 0)
    require(replay_file(text) == account, "a file gives what its lines do");
}

}  // namespace fuzz

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

/// Few changes to bytes leave sound JSON, so half of the changes replace one whole value.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  constexpr auto values = std::to_array<std::string_view>({"0",
                                                           "1",
                                                           "2",
                                                           "3",
                                                           "-1",
                                                           "15",
                                                           "0.5",
                                                           "1e300",
                                                           "2147483647",
                                                           "-2147483648",
                                                           "1000000000000",
                                                           "18446744073709551615",
                                                           "null",
                                                           "true",
                                                           "[]",
                                                           "{}",
                                                           "[0]",
                                                           "[null]",
                                                           R"("")",
                                                           R"("nan")",
                                                           R"("-inf")",
                                                           R"("loss")",
                                                           R"("completed")",
                                                           R"("interrupted")",
                                                           R"({"hex":"ff"})",
                                                           R"({"hex":"no"})"});
  std::minstd_rand random(seed);
  std::string text(reinterpret_cast<const char*>(data), size);
  const std::size_t before = text.find_first_of(":[", random() % (size + 1));
  const std::size_t after = text.find_first_of(",]}", before);
  if (random() % 2 == 0 || after == std::string::npos) return LLVMFuzzerMutate(data, size, most);
  const std::size_t start = text.find_last_of(":[", after) + 1;
  text.replace(start, after - start, values.at(random() % values.size()));
  return text.copy(reinterpret_cast<char*>(data), most);
}
