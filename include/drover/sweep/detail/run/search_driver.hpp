#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <drover/sweep/detail/run/adapters.hpp>
#include <drover/sweep/detail/run/trial_recorder.hpp>
#include <drover/sweep/detail/store/ranking.hpp>

namespace drover::detail::trials {

/// Takes configs from one shard's copy of an adaptive search, and tells it every shard's results,
/// each once. A config goes by its first trial.
class search_driver {
 public:
  search_driver(config_supply supply, trial_recorder& recorder)
      : supply_(std::move(supply)),
        recorder_(&recorder),
        known_(&recorder.known()),
        position_(supply_.adopt ? recorder.part().index : 0) {}

  /// How many trials it plans, if it says.
  [[nodiscard]] std::optional<std::size_t> planned() const {
    if (!supply_.adopt) return std::nullopt;
    const std::size_t trials = supply_.planned * recorder_->repeats();
    for (std::size_t at = position_; at < supply_.planned; at += recorder_->part().count) {
      if (!known_->defines(at * recorder_->repeats())) return trials;
    }
    // This shard will not ask, and another may have found that the space has fewer.
    return std::min(trials, known_->planned().value_or(trials));
  }

  /// This shard's next config, which may be a recorded one. Nothing if there is none for now.
  std::optional<std::size_t> next() { return supply_.adopt ? choose() : replay(); }

  /// Whether an earlier run has chosen the config at the next position.
  [[nodiscard]] bool next_is_recorded() const { return known_->defines(first_in_hand()); }

  /// A trial of this shard's has its outcome.
  void ended(std::size_t number) {
    const std::size_t first = known_->first_of(number);
    if (untold_.contains(first) && has_result(first)) tell(first);
    recorder_->read_other_shards();
    tell_of_others();
  }

  /// It has no config, and no trial is running. Records how many there were, if that is news.
  void ran_out() {
    recorder_->read_other_shards();
    const std::size_t configs = known_->configs().size() + (supply_.adopt ? 0 : awaited());
    const std::size_t trials = configs * recorder_->repeats();
    if ((supply_.adopt && position_ >= supply_.planned) || known_->planned() == trials) return;
    recorder_->plan(trials, known_->plan().choosing);
  }

 private:
  [[nodiscard]] std::size_t first_in_hand() const { return position_ * recorder_->repeats(); }

  /// How many of the positions so far are left for shards that have yet to begin. One that has
  /// begun may have run out sooner than this one.
  [[nodiscard]] std::size_t awaited() const {
    const std::size_t shards = recorder_->part().count;
    std::set<std::size_t> begun;
    for (const run_record& run : known_->runs()) {
      if (run.shards == shards) begun.insert(run.shard);
    }
    std::size_t count = 0;
    for (std::size_t at = 0; at != position_; ++at) {
      if (!begun.contains(at % shards) && !known_->defines(at * recorder_->repeats())) ++count;
    }
    return count;
  }

  /// Asks for every position, and lets a recorded config take the place of the answer.
  std::optional<std::size_t> replay() {
    for (;;) {
      std::optional<json> config = supply_.ask(position_);
      const std::size_t first = first_in_hand();
      const bool recorded = known_->defines(first);
      if (!config && !recorded) return std::nullopt;
      ++position_;
      if (recorded) config = (*known_)[first].definition->config;
      const trial_record definition = define(first, std::move(*config));
      untold_.insert(first);
      if (recorded && has_finished(first)) tell(first);
      if (!recorder_->is_ours(first)) continue;
      if (!recorded) known_->apply(definition);
      return first;
    }
  }

  /// Asks only for this shard's new positions. It does so in turn, lest two shards choose alike.
  std::optional<std::size_t> choose() {
    const std::size_t first = first_in_hand();
    if (!known_->defines(first)) {
      recorder_->in_turn([&] {
        adopt_new_configs();
        tell_of_others();
        std::optional<json> config = supply_.ask(position_);
        if (!config) return;
        recorder_->add(define(first, std::move(*config)));
        ++adopted_;
        untold_.insert(first);
      });
    }
    adopt_new_configs();
    if (!known_->defines(first)) return std::nullopt;
    position_ += recorder_->part().count;
    return first;
  }

  trial_record define(std::size_t first, json config) {
    const std::size_t copy = copies_[config.dump()]++;
    return {
        .trial = first, .config = std::move(config), .copy = copy, .repeats = recorder_->repeats()};
  }

  void adopt_new_configs() {
    for (; adopted_ != known_->configs().size(); ++adopted_) {
      const std::size_t first = known_->configs()[adopted_];
      const json& config = (*known_)[first].definition->config;
      ++copies_[config.dump()];
      supply_.adopt(config);
      untold_.insert(first);
      if (has_finished(first)) tell(first);
    }
  }

  [[nodiscard]] bool has_finished(std::size_t first) const {
    return standing_of(*known_, first).status >= trial_status::completed;
  }

  [[nodiscard]] bool has_result(std::size_t first) const {
    return known_->defines(first) && standing_of(*known_, first).status >= trial_status::failed;
  }

  void tell_of_others() {
    for (auto next = untold_.begin(); next != untold_.end();) {
      const std::size_t first = *next++;
      if (!recorder_->is_ours(first) && has_result(first)) tell(first);
    }
  }

  void tell(std::size_t first) {
    untold_.erase(first);
    const config_standing overall = standing_of(*known_, first);
    const bool scored = overall.contends;
    const bool cut_short = overall.status == trial_status::pruned;
    supply_.tell((*known_)[first].definition->config,
                 scored ? *overall.score : std::numeric_limits<double>::quiet_NaN(),
                 scored && cut_short ? std::optional(overall.epochs) : std::nullopt);
  }

  config_supply supply_;
  trial_recorder* recorder_;
  history* known_;
  std::size_t position_;     // of the next config to consider
  std::size_t adopted_ = 0;  // how many of the history's configs the search knows
  std::map<std::string, std::size_t> copies_;
  std::set<std::size_t> untold_;
};

}  // namespace drover::detail::trials
