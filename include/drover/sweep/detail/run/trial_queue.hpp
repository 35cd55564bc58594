#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/run/pool_adapter.hpp>
#include <drover/sweep/detail/store/history.hpp>
#include <drover/sweep/detail/store/sharding.hpp>

namespace drover::detail::trials {

/// Says which trial one shard runs next. Shard `i` of `n` has the numbers that leave `i` over.
class trial_queue {
 public:
  /// Adds the trials of a list to `known`.
  trial_queue(const std::vector<trial_record>& listed, config_supply supply, checked_shard part,
              history& known)
      : supply_(std::move(supply)), part_(part), known_(&known) {
    supply_.listed = {};
    for (const trial_record& trial : listed) {
      known.apply(trial);
      if (!is_ours(trial.trial)) continue;
      ++total_;
      if (!known.finished(trial.trial)) due_.push_back(trial.trial);
    }
  }

  [[nodiscard]] bool adaptive() const noexcept { return static_cast<bool>(supply_.ask); }
  /// How many trials this shard is known to have, and how many of them have yet to be given out.
  [[nodiscard]] std::size_t total() const noexcept { return total_; }
  [[nodiscard]] const std::deque<std::size_t>& due() const noexcept { return due_; }

  [[nodiscard]] std::optional<std::size_t> next() {
    while (due_.empty() && adaptive() && ask()) {
    }
    if (due_.empty()) return std::nullopt;
    const std::size_t number = due_.front();
    due_.pop_front();
    return number;
  }

  void put_back(std::size_t number) { due_.push_front(number); }

  /// One of this shard's trials has its outcome.
  void ended(std::size_t number) {
    if (!adaptive()) return;
    tell(number);
    std::erase_if(elsewhere_, [&](std::size_t other) {
      const bool done = known_->defines(other) &&
                        (known_->finished(other) || known_->status(other) == trial_status::failed);
      if (done) tell(other);
      return done;
    });
  }

 private:
  [[nodiscard]] bool is_ours(std::size_t number) const noexcept {
    return number % part_.count == part_.index;
  }

  /// Takes one answer from the search. False if it has none and no recorded trial is left.
  bool ask() {
    std::optional<json> config = supply_.ask();
    const std::size_t number = asked_;
    const bool recorded = known_->defines(number);
    if (!config && !recorded) return false;
    ++asked_;
    if (is_ours(number)) ++total_;
    if (recorded) config = (*known_)[number].definition->config;
    const std::size_t copy = copies_[config->dump()]++;
    if (recorded && known_->finished(number)) {
      tell(number);
    } else if (is_ours(number)) {
      if (!recorded) known_->apply(trial_record{.trial = number, .config = *config, .copy = copy});
      due_.push_back(number);
    } else {
      elsewhere_.insert(number);
    }
    return true;
  }

  void tell(std::size_t number) {
    const std::optional<double> score =
        known_->finished(number) ? known_->score(number) : std::nullopt;
    supply_.tell((*known_)[number].definition->config,
                 score.value_or(std::numeric_limits<double>::quiet_NaN()));
  }

  config_supply supply_;
  checked_shard part_;
  history* known_;
  std::deque<std::size_t> due_;
  std::size_t total_ = 0;
  std::size_t asked_ = 0;
  std::map<std::string, std::size_t> copies_;
  std::set<std::size_t> elsewhere_;  // other shards' trials, which the search has yet to hear of
};

}  // namespace drover::detail::trials
