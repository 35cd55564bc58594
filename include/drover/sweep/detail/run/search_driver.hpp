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

/// Takes configs from this copy's adaptive search, and tells it every copy's results, each once. A
/// config goes by its first trial.
class search_driver {
 public:
  /// The recorder must outlive it.
  search_driver(config_supply supply, trial_recorder& recorder)
      : supply_(std::move(supply)), recorder_(&recorder), known_(&recorder.known()) {}

  /// How many trials it plans, if it says.
  [[nodiscard]] std::optional<std::size_t> planned() const {
    if (!supply_.adopt || supply_.planned == search::unlimited) return std::nullopt;
    return supply_.planned * recorder_->repeats();
  }

  /// A new config, which this copy has claimed. Nothing if there is none for now. Copies choose in
  /// turn, lest two choose alike.
  std::optional<std::size_t> next() {
    std::optional<std::size_t> chosen;
    was_held_up_ = false;
    if (has_given_all() ||
        (supply_.planned == search::unlimited && failures_in_a_row_ >= most_failures))
      return chosen;
    if (!recorder_->in_turn([&] { chosen = choose(); })) was_held_up_ = true;
    return chosen;
  }

  /// Whether `next` gave nothing only because of another copy.
  [[nodiscard]] bool was_held_up() const noexcept { return was_held_up_; }

  /// A trial of this copy's has its outcome.
  void ended(std::size_t number) {
    failures_in_a_row_ =
        known_->status(number) == trial_status::failed ? failures_in_a_row_ + 1 : 0;
    tell_of_results();
  }

  /// It has no config, and no trial is running. Records how many there were, if that is news.
  void ran_out() {
    const std::size_t trials = known_->configs().size() * recorder_->repeats();
    if (!has_given_all() && known_->planned() != trials)
      recorder_->plan(trials, known_->plan().choosing);
  }

 private:
  /// A search with no count of trials gives up after so many in a row.
  static constexpr int most_failures = 20;

  [[nodiscard]] std::size_t first_in_hand() const { return position_ * recorder_->repeats(); }
  [[nodiscard]] bool has_given_all() const { return supply_.adopt && position_ >= supply_.planned; }

  std::optional<std::size_t> choose() {
    tell_of_results();
    catch_up();
    if (has_given_all()) return std::nullopt;
    const std::size_t first = first_in_hand();
    // A copy that thought itself alone may not have published its latest choice.
    was_held_up_ = !recorder_->claim(first);
    std::optional<json> config = was_held_up_ ? std::nullopt : supply_.ask(position_);
    if (!config) {
      recorder_->lock().release(first);
      return std::nullopt;
    }
    const std::size_t copy = copies_[config->dump()]++;
    recorder_->add(trial_record{.trial = first,
                                .config = std::move(*config),
                                .copy = copy,
                                .repeats = recorder_->repeats()});
    ++adopted_, ++position_;
    untold_.insert(first);
    return first;
  }

  /// Brings the search to the first free position. One that cannot adopt a config is asked for each
  /// position, and the recorded config takes the place of its answer.
  void catch_up() {
    const auto take_in = [&](std::size_t first) {
      ++copies_[(*known_)[first].definition->config.dump()];
      untold_.insert(first);
      if (has_result(first)) tell(first);
    };
    for (; supply_.adopt && adopted_ != known_->configs().size(); ++adopted_) {
      supply_.adopt((*known_)[known_->configs()[adopted_]].definition->config);
      take_in(known_->configs()[adopted_]);
    }
    for (; known_->defines(first_in_hand()); ++position_) {
      if (supply_.adopt) continue;
      supply_.ask(position_);
      take_in(first_in_hand());
    }
  }

  [[nodiscard]] bool has_result(std::size_t first) const {
    return standing_of(*known_, first).status >= trial_status::failed;
  }

  void tell_of_results() {
    for (auto next = untold_.begin(); next != untold_.end();) {
      const std::size_t first = *next++;
      if (has_result(first)) tell(first);
    }
  }

  void tell(std::size_t first) {
    untold_.erase(first);
    const config_standing overall = standing_of(*known_, first);
    search::outcome end{.score = std::numeric_limits<double>::quiet_NaN()};
    if (overall.is_sound()) {
      end = {
          .score = *overall.score, .others = overall.trade.losses, .excess = overall.trade.excess};
      if (overall.status == trial_status::pruned) end.epochs = overall.epochs;
    }
    supply_.tell((*known_)[first].definition->config, end);
  }

  config_supply supply_;
  trial_recorder* recorder_;
  history* known_;
  std::size_t position_ = 0;  // of the next config to consider
  std::size_t adopted_ = 0;   // how many of the history's configs the search knows
  int failures_in_a_row_ = 0;
  bool was_held_up_ = false;
  std::map<std::string, std::size_t> copies_;
  std::set<std::size_t> untold_;
};

}  // namespace drover::detail::trials
