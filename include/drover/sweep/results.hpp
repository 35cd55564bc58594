#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/trial_result.hpp>

namespace drover {

namespace detail::trials {
template <class Config, class Value>
struct result_list;
}

/// Every config of a sweep, whichever run or shard ran it, from best to worst. Those with no score
/// follow those with one, and the diverged come last.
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

  /// The result that ranks first. Throws `error` if every trial failed, diverged or has no score.
  [[nodiscard]] const value_type& best() const& {
    if (ranked_.empty() || !ranked_.front().score ||
        ranked_.front().status == trial_status::failed) {
      detail::fail("the sweep has no best trial. ", summary_);
    }
    return ranked_.front();
  }
  /// The same as a copy, which outlives temporary results.
  [[nodiscard]] value_type best() const&& { return best(); }

  /// False while some trial is waiting, is unfinished or has failed, or a search had more to ask.
  [[nodiscard]] bool finished() const noexcept {
    return !cut_short_ && std::ranges::all_of(ranked_, [](const value_type& each) {
      return each.status >= trial_status::completed;
    });
  }

  /// A few lines on how it went, and on what held it back.
  [[nodiscard]] const std::string& summary() const noexcept { return summary_; }

 private:
  friend detail::trials::result_list<Config, Value>;

  sweep_results(std::vector<value_type> ranked, std::string summary, bool cut_short)
      : ranked_(std::move(ranked)), summary_(std::move(summary)), cut_short_(cut_short) {}

  std::vector<value_type> ranked_;
  std::string summary_;
  bool cut_short_;
};

}  // namespace drover
