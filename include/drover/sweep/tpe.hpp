#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/sweep/detail/search/bound_space.hpp>
#include <drover/sweep/detail/search/tpe_state.hpp>
#include <drover/sweep/search_space.hpp>

namespace drover {
namespace detail::trials {
struct search_access;
}

/// How long a `tpe` searches, and where it starts.
template <class Config>
struct tpe_options {
  /// How many configs to give in all. Zero is no limit, for a sweep that has a `time_limit`.
  std::size_t trials = 0;
  /// Decides the search's random choices.
  std::uint64_t seed = 0;
  /// Whether a higher score is better. In a sweep, the sweep's own direction holds.
  bool maximize = false;
  /// Configs of the space to give first, as they are.
  std::vector<Config> start{};
};

/// An `adaptive_search` that tries configs like the best so far, and unlike the rest and those that
/// are running: a tree-structured Parzen estimator.
///
///     drover::tpe search{space, {.trials = 100, .seed = 1}};
///
/// It never gives a config that agrees in every dimension with one that it knows. The same seed and
/// the same calls give the same configs. Trials that ASHA pruned rank behind those that finished.
/// With several objectives it learns from trials that are spread over the front, and ranks last
/// those that break bounds.
template <class Config>
class tpe {
 public:
  /// Throws `error` if there are fewer trials than configs to start from, or if one of those
  /// is repeated or lies outside the space.
  tpe(search_space<Config> space, std::type_identity_t<tpe_options<Config>> options = {})
      : space_(std::move(space.space_)),
        start_(std::move(options.start)),
        state_(space_.dimensions(), options.trials, options.seed) {
    aim(options.maximize);
    for (const Config& config : start_) state_.reserve(space_.locate(config));
  }

  /// The next config to try, which counts as running until `tell` has its score. Returns nothing
  /// once the search knows `trials` configs, or all that the space has.
  std::optional<Config> ask() { return ask_for(state_.next_number()); }

  /// Takes a config's score, or NaN if it failed or has none. The config need not come from
  /// `ask`, and may lie outside the space. It counts towards `trials`.
  ///
  /// With `others`, it searches for the Pareto front of the score and those, of which less is
  /// better.
  void tell(const Config& config, double score, const std::vector<double>& others = {}) {
    tell_outcome(config, {.score = score, .others = others});
  }

 private:
  friend detail::trials::search_access;

  [[nodiscard]] std::size_t planned() const { return state_.planned(); }

  [[nodiscard]] auto logarithmic_pairs() const { return space_.logarithmic_pairs(); }

  void aim(bool maximize) { state_.aim(maximize); }

  /// Each copy of the program has a search, and asks for the numbers that it takes.
  std::optional<Config> ask_for(std::size_t number) {
    if (state_.take_start(number)) return start_[number];
    const std::optional<detail::search::point> chosen = state_.choose(number);
    if (!chosen) return std::nullopt;
    return space_.config_at(*chosen);
  }

  /// Takes a running config that an earlier run or another copy chose.
  void adopt(const Config& config) { state_.adopt(space_.locate(config)); }

  /// In place of `tell`.
  void tell_outcome(const Config& config, detail::search::outcome end) {
    state_.tell(space_.locate(config), std::move(end));
  }

  detail::search::bound_space<Config> space_;
  std::vector<Config> start_;
  detail::search::tpe_state state_;
};

}  // namespace drover
