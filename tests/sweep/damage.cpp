// What a trial's files cost, and what follows when one is damaged.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/lone_trial.hpp"
#include "support/rounds.hpp"
#include "sweep/small_sweep.hpp"

namespace small_sweep {
namespace {

namespace trials = drover::detail::trials;
using drover::detail::read_text;

/// With no sweep around it. `heard` gets the reports that the sweep would.
drover::trial lone(const fs::path& folder, std::map<std::string, double>& heard) {
  return support::lone_trial({.folder = folder, .goal = {.metric = "loss"}},
                             [&heard](const trials::progress_record& news) {
                               for (const auto& each : news.points) {
                                 heard[concat(each.metric, each.epoch)] = each.value;
                               }
                             });
}

/// Its best epoch is the second. It leaves the loop by an exception before epoch `fails_at`.
double count_up(drover::trial& trial, int fails_at) {
  double model = 0;
  trial.keep(model);
  for (const int epoch : trial.epochs(5)) {
    if (epoch == fails_at) throw std::runtime_error("cut short");
    model = (2 * model) + 1;
    trial.report("loss", epoch == 1 ? 0 : model);
    for (int i = 0; i != 12; ++i) trial.report(concat('m', i, '/'), model);
    trial.save();
  }
  return model;
}

TEST_CASE("with any one byte of a checkpoint changed, it ends as if none had been") {
  const support::scratch dir;
  std::map<std::string, double> wanted;
  {
    drover::trial whole = lone(dir / "whole", wanted);
    REQUIRE(count_up(whole, -1) == 31);
    drover::trial part = lone(dir / "part", wanted);
    REQUIRE_THROWS(count_up(part, 4));
  }
  drover::generator random(1);
  for (const char* name : {"latest.safetensors", "drover-reports.log"}) {
    const std::string sound = read_text(dir / "part" / name);
    REQUIRE_FALSE(sound.empty());
    // The log has no structure that its hash could miss, so a few of its bytes stand for all.
    const std::size_t stride = name == std::string("drover-reports.log") ? 97 : 1;
    for (std::size_t at = 0; at < sound.size(); at += stride) {
      if (stride == 1 && !support::is_sampled(at)) continue;
      CAPTURE(name, at);
      fs::remove_all(dir / "copy");
      fs::copy(dir / "part", dir / "copy");
      std::string changed = sound;
      changed[at] = static_cast<char>(changed[at] ^ (at % 2 == 0 ? 3 : 1 + random.below(255)));
      dir.write(fs::path("copy") / name, changed);
      std::map<std::string, double> heard;
      said_during([&] {
        drover::trial trial = lone(dir / "copy", heard);
        REQUIRE(count_up(trial, -1) == 31);
      });
      REQUIRE(heard == wanted);
      REQUIRE(model_in(dir / "copy/best.safetensors") == 3);
    }
  }
}

double fails_until_told(drover::trial& trial, int /*config*/) {
  return count_up(trial, fs::exists(trial.dir() / "go on") ? -1 : 4);
}

TEST_CASE("a trial whose checkpoint is damaged goes back to the one before, and says so") {
  const support::scratch dir;
  REQUIRE(run_on<fails_until_told>(by_loss(dir.path()))[0].status == trial_status::failed);
  std::string bytes = read_text(dir / "trials/0/latest.safetensors");
  bytes[bytes.size() - 4] ^= 1;
  dir.write("trials/0/latest.safetensors", bytes);
  dir.write("trials/0/go on", "");
  const auto warning = ContainsSubstring(
      "latest.safetensors is damaged, so the trial goes back to its checkpoint after 3");
  CHECK_THAT(said_during([&] {
               const auto results = run_on<fails_until_told>(by_loss(dir.path()));
               CHECK(results.best().value == 31);
               CHECK_THAT(results.summary(), warning);
             }),
             warning);
  CHECK(read_text(dir / "trials/0/latest.safetensors.damaged") == bytes);
}

TEST_CASE("a best model that is damaged is an error, and one that is gone costs no epoch") {
  const support::scratch dir;
  std::map<std::string, double> heard;
  {
    drover::trial part = lone(dir.path(), heard);
    REQUIRE_THROWS(count_up(part, 4));
  }
  const std::string sound = read_text(dir / "best.safetensors");
  double model = 0;
  for (std::size_t at = 0; at != sound.size(); ++at) {
    CAPTURE(at);
    dir.write("best.safetensors",
              std::string(sound).replace(at, 1, 1, static_cast<char>(sound[at] ^ 3)));
    REQUIRE_THROWS_WITH(lone(dir.path(), heard).keep(model),
                        ContainsSubstring("best.safetensors\": it is damaged. Put it back"));
  }
  fs::remove(dir / "best.safetensors");
  CHECK_THAT(said_during([&] { lone(dir.path(), heard).keep(model); }),
             ContainsSubstring("is missing"));
  CHECK(model == 15);
}

TEST_CASE("a checkpoint does not grow with the epochs, and still leads to every report") {
  const support::scratch dir;
  std::map<std::string, double> reported;
  int model = 0;
  std::uintmax_t largest = 0;
  {
    drover::trial trial = lone(dir.path(), reported);
    trial.keep(model);
    for (const int epoch : trial.epochs(120)) {
      for (const char* metric : {"a", "b", "a"}) trial.report(metric, ++model + epoch);
      trial.save();
      if (epoch > 0) largest = std::max(largest, fs::file_size(dir / "latest.safetensors"));
    }
  }
  CHECK(largest < 4000);
  std::map<std::string, double> restored;
  CHECK(lone(dir.path(), restored).keep(model));
  CHECK(restored == reported);
}

}  // namespace
}  // namespace small_sweep
