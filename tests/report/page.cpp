// The page, in a browser.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/generator.hpp>
#include <drover/sweep/detail/report/live_reports.hpp>

#include "made_up.hpp"
#include "support/python.hpp"
#include "support/scratch.hpp"

namespace pages {
namespace {

using namespace made_up;
namespace fs = std::filesystem;

constexpr const char* markup = "</script><img src=x onerror=\"window.broken=1\"><!--";

settings drawn_settings(drover::generator& random) {
  settings config{.lr = std::pow(10, -4 + (3 * random.uniform())),
                  .opt = sgd{random.uniform()},
                  .act = static_cast<activation>(random.below(3)),
                  .hidden = 32 << random.below(4),
                  .dropout = random.uniform() / 2,
                  .note = markup};
  if (random.below(2) == 0) config.opt = adam{random.uniform() / 10};
  return config;
}

/// The rate matters most, then the optimiser, then the width, and nothing else.
curves curves_of(const settings& config, int epochs, drover::generator& random) {
  const double floor = 0.2 + (0.15 * std::pow(std::log10(config.lr) + 2.5, 2)) +
                       (config.opt.index() == 0 ? 0.08 : 0) + (1.5 / config.hidden);
  curves metrics;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const double loss = floor + (0.5 / (epoch + 3)) + (0.01 * random.uniform());
    metrics["val_loss"].push_back(loss);
    metrics["accuracy"].push_back(std::exp(-loss / 2));
  }
  return metrics;
}

/// Four workers' trials. Some are stopped, one fails and one diverges.
history search_of(std::size_t configs, std::size_t repeats = 1) {
  history known({.metric = "val_loss"});
  drover::generator random(configs);
  std::vector<double> free_at(4, 1e9);
  for (std::size_t i = 0; i != configs; ++i) {
    const settings config = drawn_settings(random);
    known.apply(trial_record{.trial = i * repeats, .config = encode(config), .repeats = repeats});
    const bool stopped = i % 4 >= 2;
    const int epochs = stopped ? 9 : 20;
    if (stopped) {
      known.apply(verdict_record{.trial = i * repeats, .stop = i % 4 == 2 ? "asha" : "patience"});
    }
    for (const std::size_t number : known.repeats_of(i * repeats)) {
      double& start = *std::ranges::min_element(free_at);
      whole_attempt run{number, curves_of(config, epochs, random),
                        stopped ? outcome::pruned : outcome::completed, start, markup};
      if (i == 4) run.ending = outcome::failed;
      if (i == 5) run.metrics["val_loss"] = std::vector<double>(20, NAN);
      run.apply_to(known);
      start += epochs;
    }
  }
  return known;
}

/// Each trial is a fork of the one before, and does better.
history population() {
  history known({.metric = "accuracy", .maximize = true});
  curves metrics;
  for (int i = 0; i != 4; ++i) {
    const auto number = static_cast<std::size_t>(i);
    const trial_record fork{.trial = number,
                            .config = encode(settings{.lr = 0.1 / (i + 1)}),
                            .parent = i > 0 ? std::optional(number - 1) : std::nullopt,
                            .from_epoch = i};
    known.apply(generation_record{.next = i + 1, .forks = {fork}});
    metrics["accuracy"].push_back(0.5 + (0.1 * i));
    whole_attempt{number, metrics, outcome::completed, 1e9 + (60 * i)}.apply_to(known);
  }
  return known;
}

history crowded_search() {
  history known({.metric = "val_loss"});
  known.apply(run_record{.logarithmic = {"lr"}});
  for (std::size_t number = 0; const double lr : {1e-4, 0.7, 0.8, 0.9, 1.0}) {
    known.apply(trial_record{.trial = number, .config = encode(settings{.lr = lr})});
    whole_attempt{number++, {{"val_loss", {lr}}}}.apply_to(known);
  }
  return known;
}

/// Wider models score better and cost more, but every third has a poor rate.
history trade_off_search() {
  history known({.metric = "val_loss"}, {.objectives = {{.metric = "latency"}}});
  for (std::size_t number = 0; number != 12; ++number) {
    const settings config{.lr = number % 3 == 2 ? 0.1 : 0.01,
                          .hidden = 8 * static_cast<int>(number + 1)};
    known.apply(trial_record{.trial = number, .config = encode(config)});
    const double loss = (4.0 / config.hidden) + (2 * config.lr);
    whole_attempt{number, {{"val_loss", {loss}}, {"latency", {config.hidden / 4.0}}}}.apply_to(
        known);
  }
  return known;
}

void write_page(const fs::path& dir, const history& known,
                std::optional<drover::seconds> renewal = {}) {
  make_folder(dir);
  report_files(known, dir, names_of_sweep<settings>(), renewal).write(dir);
}

void write_steps(const fs::path& dir, std::size_t trials) {
  drover::generator random(0);
  for (std::size_t number = 0; number != trials; ++number) {
    std::vector<step_curve> all{{.metric = "batch loss"}};
    const double floor = random.uniform() / 2;
    for (int step = 0; step != 300; ++step) {
      all[0].add({50L * step, floor + (40.0 / (step + 20)) + (random.uniform() / 20)});
    }
    make_folder(trial_folder(dir, number));
    drover::detail::write_atomically(trial_folder(dir, number) / steps_file,
                                     json_text(encode(all)));
  }
}

void write_pages(const fs::path& dir) {
  write_steps(dir / "24", 24);
  for (const std::size_t count : {0U, 5U, 24U, 2000U}) {
    write_page(dir / std::to_string(count), search_of(count));
  }
  write_page(dir / "running", search_of(24), drover::seconds(3600));
  write_page(dir / "repeats", search_of(8, 3));
  write_page(dir / "crowded", crowded_search());
  write_page(dir / "front", trade_off_search());
  write_page(dir / "population", population());
}

TEST_CASE("the page's controls and charts work in Chromium") {
  const char* const chromium = std::getenv("DROVER_TEST_CHROMIUM");
  if (chromium == nullptr || *chromium == '\0') SKIP("DROVER_TEST_CHROMIUM is not set");
  const support::scratch dir;
  write_pages(dir.path());
  const fs::path script = fs::path(REPORT_SCRIPTS) / "check_page.py";
  support::run_python({"-B", script, chromium, dir.path(), markup});
}

TEST_CASE("write the same pages to ./pages, to look at", "[.pages]") { write_pages("pages"); }

}  // namespace
}  // namespace pages
