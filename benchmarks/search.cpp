// Choosing configs: how quickly, and for search_quality.py how well.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iostream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <drover/sweep.hpp>
#include <drover/sweep/search.hpp>
#include <drover/sweep/search_space.hpp>
#include <drover/sweep/tpe.hpp>

#include "harness/side.hpp"

namespace search_speed {
namespace {

// The same space and loss as in search.py.
struct config {
  double lr;
  double decay;
  double momentum;
  double dropout;
  double smoothing;
  double warm_up;
  int layers;
  int width;
  std::string activation;
  std::string schedule;
};

constexpr std::size_t history = 1000;
constexpr std::size_t choices = 20;

double loss(const config& c) {
  return std::abs(std::log10(c.lr) + 3) + c.dropout + std::abs(c.layers - 3) +
         (c.activation == "gelu" ? 0 : 1);
}

double milliseconds_for_a_choice(const drover::search_space<config>& space) {
  drover::tpe search{space, {.trials = history + choices, .seed = 1}};
  for (const config& each : drover::random_search(space, history)) search.tell(each, loss(each));

  std::size_t chosen = 0;
  double sum = 0;
  const bench::stopwatch watch;
  for (; const std::optional<config> next = search.ask(); ++chosen) {
    search.tell(*next, loss(*next));
    sum += loss(*next);
  }
  const double seconds = watch.seconds();
  bench::check(chosen == choices && sum / choices < 3, "better configs than random ones");
  return seconds * 1000 / choices;
}

const bench::side speed("search_speed", [](bench::arguments) {
  const auto space = drover::search_space<config>{}
                         .log_uniform(&config::lr, 1e-5, 1)
                         .log_uniform(&config::decay, 1e-6, 0.1)
                         .uniform(&config::momentum, 0, 1)
                         .uniform(&config::dropout, 0, 0.5)
                         .uniform(&config::smoothing, 0, 0.2)
                         .uniform(&config::warm_up, 0, 0.3)
                         .integer(&config::layers, 1, 8)
                         .log_integer(&config::width, 16, 1024)
                         .choice(&config::activation, {"relu", "gelu", "tanh"})
                         .choice(&config::schedule, {"constant", "cosine", "linear"});
  bench::serve("tpe", [&](bench::round) { return milliseconds_for_a_choice(space); });
});

}  // namespace
}  // namespace search_speed

namespace search_quality {
namespace {

enum class category : int {};

/// A parameter uses one of these fields, and leaves the others at zero.
struct slot {
  double real = 0;
  int integer = 0;
  category choice{};
};
using config = std::array<slot, 16>;
using space = drover::search_space<config>;

template <class Field>
auto field(std::size_t index, Field slot::* member) {
  return [=](config& slots) -> Field& { return slots.at(index).*member; };
}

template <class Field>
std::vector<Field> converted(const std::vector<int>& numbers) {
  std::vector<Field> values;
  values.reserve(numbers.size());
  for (const int number : numbers) values.push_back(static_cast<Field>(number));
  return values;
}

space with(const space& so_far, std::size_t index, const std::string& kind, double low,
           double high) {
  if (kind == "real") return so_far.uniform(field(index, &slot::real), low, high);
  if (kind == "integer") {
    return so_far.integer(field(index, &slot::integer), static_cast<int>(low),
                          static_cast<int>(high));
  }
  std::vector<category> all;
  for (int each = 0; each <= high; ++each) all.push_back(category{each});
  return so_far.choice(field(index, &slot::choice), all);
}

/// Each parameter is "KIND LOW HIGH", and then "PARENT VALUE..." if it has a condition.
space space_of(bench::arguments parameters) {
  space whole;
  for (std::size_t index = 0; index != parameters.size(); ++index) {
    std::istringstream words(parameters[index]);
    std::string kind;
    double low = 0;
    double high = 0;
    words >> kind >> low >> high;
    if (std::size_t parent = 0; words >> parent) {
      const std::vector<int> values(std::istream_iterator<int>(words), {});
      const space then = with({}, index, kind, low, high);
      whole = parameters[parent].starts_with("integer")
                  ? whole.when(field(parent, &slot::integer), values, then)
                  : whole.when(field(parent, &slot::choice), converted<category>(values), then);
    } else {
      whole = with(whole, index, kind, low, high);
    }
  }
  return whole;
}

/// Prints a config, and reads a line of its losses.
std::vector<double> evaluate(const config& slots) {
  for (const slot& each : slots) {
    std::cout << each.real + each.integer + static_cast<int>(each.choice) << ' ';
  }
  std::cout << '\n' << std::flush;
  std::string line;
  bench::check(static_cast<bool>(std::getline(std::cin, line)), "a loss");
  std::istringstream words(line);
  return {std::istream_iterator<double>(words), {}};
}

/// The losses are those of its epochs. It prints how many it has run.
void follow_curve(drover::trial& trial, const config& slots) {
  const std::vector<double> curve = evaluate(slots);
  std::size_t done = 0;
  for ([[maybe_unused]] const int epoch : trial.epochs(static_cast<int>(curve.size())))
    trial.report("loss", curve[done++]);
  std::cout << done << '\n' << std::flush;
}

/// Takes "random", "asha" or how many trials of tpe are in flight; the trials; the seed; and the
/// parameters.
const bench::side searcher("searcher", [](bench::arguments words) {
  const std::size_t trials = std::stoul(words[1]);
  const std::uint64_t seed = std::stoul(words[2]);
  const space whole = space_of(words.subspan(3));
  std::cout.precision(17);
  if (words[0] == "random") {
    for (const config& each : drover::random_search(whole, trials, seed)) evaluate(each);
    return;
  }
  drover::tpe search{whole, {.trials = trials, .seed = seed}};
  if (words[0] == "asha") {  // under DROVER_INLINE, so that the trials have this input
    drover::process_pool pool{{.workers = 1, .devices = "cpu"}};
    drover::sweep<follow_curve>(
        pool, search,
        {.dir = bench::new_folder(), .minimize = "loss", .asha = drover::asha{}, .quiet = true});
    return;
  }
  for (std::deque<config> running;; running.pop_front()) {
    while (running.size() < std::stoul(words[0])) {
      const std::optional<config> next = search.ask();
      if (!next) break;
      running.push_back(*next);
    }
    if (running.empty()) break;
    const std::vector<double> losses = evaluate(running.front());
    search.tell(running.front(), losses.front(), {losses.begin() + 1, losses.end()});
  }
});

}  // namespace
}  // namespace search_quality
