#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <drover/sweep/detail/store/objective.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/results.hpp>

// What the records of one trial add up to.
namespace drover::detail::trials {

struct attempt_history {
  attempt_record where{};
  double heard_for = 0;  ///< seconds from its start to its latest news
  double waited = 0;

  /// An attempt that was killed with its sweep has no end.
  [[nodiscard]] double seconds() const noexcept {
    return where.ended ? std::max(*where.ended - where.started, 0.0) : heard_for;
  }
};

/// The epochs that a trial was given after it had finished.
struct extension {
  int epochs = 0;
  /// They are for this one of its function's loops over epochs, which asks for `planned` or more.
  int loop = 0;
  int planned = 0;
  std::size_t after_attempt = 0;
};

/// That the trials of a config are to end, once they have run this many epochs.
struct stop_order {
  stop_reason reason = stop_reason::none;
  int epochs = 0;
};

struct trial_history {
  std::optional<trial_record> definition{};  ///< the same for all repeats of a config
  std::map<std::size_t, attempt_history> attempts{};
  /// The attempt that the next four come from: the last that got anywhere.
  std::size_t furthest = 0;
  std::vector<point> points{};
  int epochs = 0;
  int planned = 0;
  int loop = 0;
  std::optional<end_record> end{};
  std::string warning{};  ///< its last
  std::string step{};     ///< how most of its training steps ran
  point_adder adder{};
  std::optional<trials::extension> extension{};
  std::optional<stop_order> stop{};  ///< only the first of a config's repeats has it
  int out_of_patience_at = -1;       ///< a count of epochs
  /// Whether it was forked or given more epochs. What follows cannot then take its score away.
  bool built_on = false;
  std::optional<point> earned{};  ///< its score when it was last given more epochs

  [[nodiscard]] std::size_t last_attempt() const noexcept {
    return std::max(attempts.empty() ? 0 : attempts.rbegin()->first, end ? end->attempt : 0);
  }

  [[nodiscard]] int planned_by_function() const noexcept {
    return extension ? extension->planned : planned;
  }

  /// That of the program that made its latest reports; empty if it is not known.
  [[nodiscard]] std::string build() const {
    const auto found = attempts.find(furthest > 0 ? furthest : last_attempt());
    return found != attempts.end() ? found->second.where.build : "";
  }

  /// Or was, when its copy of the program died.
  [[nodiscard]] bool is_running() const noexcept {
    return last_attempt() > (end ? end->attempt : 0);
  }

  [[nodiscard]] bool paused() const noexcept {
    return end && end->outcome == outcome::paused && end->attempt == last_attempt();
  }

  [[nodiscard]] double seconds() const noexcept {
    double total = 0;
    for (const auto& [number, each] : attempts) total += each.seconds();
    return total;
  }

  [[nodiscard]] double waited() const noexcept {
    double total = 0;
    for (const auto& [number, each] : attempts) total += each.waited;
    return total;
  }
};

}  // namespace drover::detail::trials
