#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <iterator>
#include <memory>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/sweep/trial.hpp>

namespace drover {

namespace detail::trials {

/// The elements of a range of numbers, or of a LibTorch tensor on any device.
template <class Values>
std::vector<double> numbers_in(const Values& values) {
  std::vector<double> numbers;
  if constexpr (std::ranges::input_range<const Values>) {
    for (const auto& each : values) numbers.push_back(static_cast<double>(each));
  } else {
    static_assert(
        requires { values.detach().cpu(); },
        "drover: a group reports one number for each member, in a vector or a tensor");
    for (const auto& each : values.detach().cpu().flatten().unbind()) {
      numbers.push_back(each.template item<double>());
    }
  }
  return numbers;
}

}  // namespace detail::trials

/// Trials that a training function trains side by side, as with a `group_step`. A sweep gives it to
/// a function that takes `(trial_group&, std::vector<config>, arguments...)`; member `i` has config
/// `i`. It is for that function's own thread.
///
/// The members go through their epochs together. When some are pruned the loop ends for all: the
/// others are saved, and go on in a later call with other companions.
///
/// A group's `timeout` and memory are the sums of its members', and its output goes to the first
/// one's log. A member's `duration` is that of its groups, and each regrouping is an attempt.
class trial_group {
 public:
  /// @private
  explicit trial_group(std::shared_ptr<detail::trials::group_state> state)
      : group_(std::move(state)) {
    for (std::size_t i = 0; i != group_->size(); ++i) members_.emplace_back(group_, i);
  }
  trial_group(const trial_group&) = delete;
  trial_group& operator=(const trial_group&) = delete;
  ~trial_group() = default;

  /// How many members it has, which is at least one.
  [[nodiscard]] std::size_t size() const noexcept { return members_.size(); }
  /// A member, for its number, repeat, seed and folder. Throws `std::out_of_range`.
  [[nodiscard]] const trial& operator[](std::size_t i) const { return members_.at(i).running; }

  /// For what the members share, such as the order of their batches. It depends only on the sweep's
  /// seed, so no trial's result depends on its companions. LibTorch is already seeded with it.
  [[nodiscard]] std::uint64_t seed() const noexcept { return group_->seed(); }

  /// As `trial::epochs`. If only some members are pruned, the others need a checkpoint.
  [[nodiscard]] epoch_range epochs(int total) { return {group_.get(), total}; }

  /// As `trial::report`. `values` is a tensor or a range, with one number for each member; any
  /// other count throws `error`.
  template <class Values>
  void report(const std::string& metric, const Values& values) {
    group_->report(metric, detail::trials::numbers_in(values));
  }

  /// As `trial::report_step`, with `values` as for `report`.
  template <class Values>
  void report_step(std::string_view metric, std::int64_t step, const Values& values) {
    group_->report_step(metric, step, detail::trials::numbers_in(values));
  }

  /// As `trial::keep`. Each vector has one element for each member, and must keep that size.
  template <class... Values>
  bool keep(std::vector<Values>&... values) {
    (group_->require_one_each(values.size(), "element of a kept vector"), ...);
    return group_->attach([&]([[maybe_unused]] std::size_t i) {
      return detail::trials::variables_of<Values...>(
          [=, &values...] { return std::tie(values.at(i)...); });
    });
  }

  /// As `trial::save`, for every member.
  void save() { group_->save(detail::trials::save_kind::between_epochs); }
  /// As `trial::save_mid_epoch`, for every member.
  void save_mid_epoch() { group_->save(detail::trials::save_kind::mid_epoch); }
  /// As `trial::interruption_point`. A stop saves every member.
  void interruption_point() { group_->interruption_point(); }

 private:
  friend detail::trials::trial_access;

  struct member {
    member(std::shared_ptr<detail::trials::group_state> group, std::size_t i)
        : running(detail::trials::trial_access::make(std::move(group), i)) {}
    trial running;
  };

  std::shared_ptr<detail::trials::group_state> group_;
  std::deque<member> members_;
};

/// What a field, a member function or any callable gives for each config, in their order:
/// `each(configs, &config::lr)`.
template <class Config, std::invocable<const Config&> Setting>
[[nodiscard]] auto each(const std::vector<Config>& configs, Setting setting) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Setting&, const Config&>>> all;
  std::ranges::transform(configs, std::back_inserter(all), std::ref(setting));
  return all;
}

/// The same for each member of a group: `each(group, &trial::repeat)`.
template <std::invocable<const trial&> Setting>
[[nodiscard]] auto each(const trial_group& group, Setting setting) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Setting&, const trial&>>> all;
  for (std::size_t i = 0; i != group.size(); ++i) all.push_back(std::invoke(setting, group[i]));
  return all;
}

/// The one value that all the configs have for a setting: `common(configs, &config::width)`. Throws
/// `error` if they differ, which means that the config's `shape()` leaves that setting out.
template <class Config, std::invocable<const Config&> Setting>
[[nodiscard]] auto common(const std::vector<Config>& configs, Setting setting) {
  auto all = each(configs, std::move(setting));
  if (all.empty() || std::ranges::adjacent_find(all, std::ranges::not_equal_to()) != all.end()) {
    detail::fail("the configs of a group differ in a setting that they must have in common. Add ",
                 "that setting to what the config's shape() returns");
  }
  return typename decltype(all)::value_type(std::move(all.front()));
}

}  // namespace drover
