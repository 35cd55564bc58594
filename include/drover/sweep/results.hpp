#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/pool/options.hpp>

namespace drover {

/// How far a trial has come. The last three are final; running the sweep again continues a trial in
/// any other.
enum class trial_status : std::uint8_t {
  waiting,     ///< it has not started
  unfinished,  ///< it was interrupted or paused, or is running now
  failed,      ///< it threw, crashed, timed out or did not fit
  completed,   ///< its function returned, after all its epochs or all its patience
  pruned,      ///< the sweep ended it early, for another `stop_reason`
  diverged,    ///< it ended with a metric that is not finite
};

/// The status's name, such as "completed".
constexpr std::string_view to_string(trial_status status) {
  constexpr std::array<std::string_view, 6> names{"waiting",   "unfinished", "failed",
                                                  "completed", "pruned",     "diverged"};
  return names.at(static_cast<std::size_t>(status));
}

/// Why a sweep ended a trial before its last epoch.
enum class stop_reason : std::uint8_t {
  none,         ///< it did not, or the release that ran the trial kept no reason
  asha,         ///< others were better at a rung
  patience,     ///< it had stopped improving
  replacement,  ///< population-based training gave its place to a fork of a better trial
  divergence,   ///< it, or another repeat of its config, reported a value that is not finite
};

/// The reason's name, such as "patience".
constexpr std::string_view to_string(stop_reason reason) {
  constexpr std::array<std::string_view, 5> names{"none", "asha", "patience", "replacement",
                                                  "divergence"};
  return names.at(static_cast<std::size_t>(reason));
}

/// What came of one config. If the sweep has repeats, `repeats` has each trial's own result, and
/// this sums them up: `score` and `metrics` are their means, `attempts` and `duration` their
/// totals, `epochs` their least, and `value`, `best_model` and `log` those of the best of them.
template <class Config, class Value = void>
struct trial_result {
  /// Counts from 0, and names the trial's files. With repeats, it is the first one's.
  std::size_t number = 0;
  /// What the training function was given.
  Config config;
  /// Whether it has ended, and how.
  trial_status status = trial_status::waiting;
  /// The best finite value of the sweep's metric. Empty if there is none, or if the last value
  /// reported is not finite, unless the trial had been forked or given more epochs by then.
  std::optional<double> score{};
  /// How many epochs it has run.
  int epochs = 0;
  /// Each metric, by the count of epochs after which it was reported.
  std::map<std::string, std::map<int, double>> metrics{};
  /// What the function returned.
  std::optional<std::conditional_t<std::is_void_v<Value>, std::monostate, Value>> value{};
  /// Why it failed.
  std::string error{};
  /// How often it was started.
  std::size_t attempts = 0;
  /// For how long it ran, over all its attempts.
  seconds duration{};
  /// The model as it was at `score`. Empty if the trial has saved none.
  std::filesystem::path best_model{};
  /// The file that has what the trial printed.
  std::filesystem::path log{};
  /// The total that its function gave to `trial::epochs`, whatever `train_longer` made of it.
  int planned_epochs = 0;
  /// Why the sweep ended it early, if it did.
  stop_reason stopped_by = stop_reason::none;
  /// The sample standard deviation of the repeats' scores. Empty with fewer than two.
  std::optional<double> spread{};
  /// Each repeat's own result, in the order of `trial::repeat()`. Empty unless
  /// `sweep_options::repeats` is over 1.
  std::vector<trial_result> repeats{};
  /// The trial from whose checkpoint population-based training started this one.
  std::optional<std::size_t> parent{};
  /// In population-based training, the configs that made these weights, by the count of epochs
  /// after which each took over. Empty in any other sweep.
  std::map<int, Config> schedule{};
  /// The time and size of the program file that last trained it. Empty if that is not recorded.
  std::string build{};
  /// For the model of `score`: the metrics that the sweep weighs or bounds beside its own, or NaN.
  std::map<std::string, double> other_values{};
  /// It is false if it has a score, and breaks `at_most` or `at_least` or lacks their metric.
  bool within_bounds = true;
  /// Whether it is in `sweep_results::pareto_front`.
  bool on_front = false;
};

namespace detail::trials {
template <class Config, class Value>
struct result_list;
}

/// Every config of a sweep, whichever run or machine ran it, from best to worst. Those with no
/// score follow those with one, and the diverged come last.
template <class Config, class Value = void>
class sweep_results {
 public:
  using value_type = trial_result<Config, Value>;

  [[nodiscard]] auto begin() const noexcept { return ranked_.begin(); }
  [[nodiscard]] auto end() const noexcept { return ranked_.end(); }
  /// The number of configs.
  [[nodiscard]] std::size_t size() const noexcept { return ranked_.size(); }
  /// The result of this rank, from 0. Throws `std::out_of_range` past the last.
  [[nodiscard]] const value_type& operator[](std::size_t rank) const { return ranked_.at(rank); }

  /// The result that ranks first. Throws `error` if every trial failed, diverged, broke a bound or
  /// has no score.
  [[nodiscard]] const value_type& best() const& {
    if (!has_best_) detail::fail("the sweep has no best trial. ", summary_);
    return ranked_.front();
  }
  /// The same as a copy, which outlives temporary results.
  [[nodiscard]] value_type best() const&& { return best(); }

  /// The configs within the bounds that no other beats in one objective without losing in another,
  /// by rank.
  [[nodiscard]] std::vector<value_type> pareto_front() const {
    std::vector<value_type> front;
    for (const value_type& each : ranked_) {
      if (each.on_front) front.push_back(each);
    }
    return front;
  }

  /// Whether another run with the same options would have nothing to do. Short of the time limit,
  /// it is false while a trial is waiting, is unfinished or has failed, or a search had more to
  /// ask.
  [[nodiscard]] bool finished() const noexcept { return finished_; }

  /// A few lines on how it went, and on what held it back.
  [[nodiscard]] const std::string& summary() const noexcept { return summary_; }

 private:
  friend detail::trials::result_list<Config, Value>;

  sweep_results(std::vector<value_type> ranked, std::string summary, bool finished, bool has_best)
      : ranked_(std::move(ranked)),
        summary_(std::move(summary)),
        finished_(finished),
        has_best_(has_best) {}

  std::vector<value_type> ranked_;
  std::string summary_;
  bool finished_;
  bool has_best_;
};

}  // namespace drover
