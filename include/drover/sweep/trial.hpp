#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <drover/arena/save.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>

namespace drover {

/// The numbers of the epochs that a trial has yet to run, for one loop. See `trial::epochs`.
class epoch_range {
 public:
  class iterator {
   public:
    using value_type = int;
    using difference_type = std::ptrdiff_t;

    int operator*() const noexcept { return state_->epoch(); }
    iterator& operator++() {
      state_->next_epoch();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const noexcept { return !state_->in_epoch(); }

   private:
    friend epoch_range;
    explicit iterator(detail::trials::group_state* state) noexcept : state_(state) {}

    detail::trials::group_state* state_;
  };

  epoch_range(const epoch_range&) = delete;
  epoch_range& operator=(const epoch_range&) = delete;
  ~epoch_range() {
    if (begun_) state_->end_epochs(std::uncaught_exceptions() == 0);
  }

  [[nodiscard]] iterator begin() {
    state_->begin_epochs(total_);
    begun_ = true;
    return iterator(state_);
  }
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  friend class trial;
  friend class trial_group;
  epoch_range(detail::trials::group_state* state, int total) noexcept
      : state_(state), total_(total) {}

  detail::trials::group_state* state_;
  int total_;
  bool begun_ = false;
};

static_assert(std::input_iterator<epoch_range::iterator>);

namespace detail::trials {

struct trial_access;

/// The tensor of a checkpoint that holds, as JSON text, whatever is not a tensor.
inline constexpr const char* values_tensor = "drover/values";

/// `count` variables, which `write` turns into a JSON array and `read` sets from one.
DROVER_RUNTIME kept_variables plain_variables(std::size_t count, const std::function<json()>& write,
                                              const std::function<void(const json&)>& read);

DROVER_RUNTIME void add_values(checkpoint_contents& contents, const json& values);

/// Throws `error` unless there are `expected` parts, followed by `extra` items of drover's own.
DROVER_RUNTIME json read_values(const tensor_file& file, std::size_t expected,
                                std::size_t extra = 0);

/// `plain_variables` for those that `find()` gives, as a tuple of references, at each use.
template <class... Values, class Find>
kept_variables variables_of(Find find) {
  const auto write = [](const Values&... values) {
    return encode_list<purpose::record>(max_value_nesting + 1, values...);
  };
  const auto read = [find]([[maybe_unused]] const json& stored) {
    [[maybe_unused]] std::size_t i = 0;
    std::apply([&](Values&... values) { ((values = decode<Values>(item_of(stored, i++))), ...); },
               find());
  };
  return plain_variables(sizeof...(Values), [=] { return std::apply(write, find()); }, read);
}

}  // namespace detail::trials

/// What a sweep gives its training function. It is for that function's own thread.
class trial {
 public:
  trial(const trial&) = delete;
  trial& operator=(const trial&) = delete;
  ~trial() = default;

  /// Counts from 0, and names the trial's files.
  [[nodiscard]] std::size_t number() const noexcept { return state_->order().number; }
  /// Which of its config's `sweep_options::repeats` this is, from 0.
  [[nodiscard]] int repeat() const noexcept { return state_->order().repeat; }
  /// Depends only on the sweep's seed, the config and the repeat; a fork has its parent's. LibTorch
  /// is already seeded with it.
  [[nodiscard]] std::uint64_t seed() const noexcept { return state_->order().seed; }
  /// A folder for files of the trial's own. Throws `file_error` if it cannot be created.
  [[nodiscard]] DROVER_RUNTIME const std::filesystem::path& dir() const;

  /// The epochs from the checkpoint's, or 0, to `total` - 1. They end early if the trial is pruned,
  /// and each boundary is an interruption point. A second loop counts on from the first.
  /// `sweep_options::train_longer` raises the `total` of the last loop.
  [[nodiscard]] epoch_range epochs(int total) { return {group_.get(), total}; }
  /// Whether the sweep has ended its epochs early.
  [[nodiscard]] bool pruned() const noexcept { return state_->pruned(); }

  /// Records a metric for the epoch in hand, in place of any earlier value. A new best value of
  /// the sweep's metric saves the best model, and throws `file_error` if that fails.
  void report(const std::string& metric, double value) { group_->report(metric, {&value, 1}); }

  /// Records a metric at one step, for TensorBoard and the report; it ranks nothing. Steps count
  /// from the start of the trial, and at most 1,000 of a metric's, evenly spread, are kept. Throws
  /// `error` if a step is negative or less than the metric's last, and `file_error` if the curves
  /// cannot be written. A kill rolls the curve back to the checkpoint. Its file is not synced, so a
  /// power cut can lose it.
  void report_step(std::string_view metric, std::int64_t step, double value) {
    group_->report_step(metric, step, {&value, 1});
  }

  /// Makes these variables the trial's checkpoint, and restores them if it has run before. Returns
  /// whether it has. Call it once, before the epochs; the variables must outlive every later use
  /// of the trial. With LibTorch, use `checkpoint` instead. If the trial never reports the sweep's
  /// metric, its model is their values at the end of the loop, or at a later `save`.
  template <class... Values>
  bool keep(Values&... values) {
    return group_->attach([&](std::size_t /*member*/) {
      return detail::trials::variables_of<Values...>([&values...] { return std::tie(values...); });
    });
  }

  /// Saves when the epoch in hand ends, wherever in it this is called. A failure then throws
  /// `file_error` from the loop, and leaves the previous checkpoint as it was. Before any loop over
  /// epochs it saves at once.
  void save() { group_->save(detail::trials::save_kind::between_epochs); }
  /// Saves between two steps. A trial that resumes from here enters the same epoch again, so the
  /// checkpoint must hold all that the epoch has added up so far.
  void save_mid_epoch() { group_->save(detail::trials::save_kind::mid_epoch); }

  /// Call this between two steps. If the trial has been asked to stop, it saves as `save_mid_epoch`
  /// does, and leaves the training function by an exception, which a `catch (...)` must throw
  /// again.
  void interruption_point() { group_->interruption_point(); }

 private:
  friend detail::trials::trial_access;

  trial(std::shared_ptr<detail::trials::group_state> group, std::size_t member)
      : group_(std::move(group)), state_(&(*group_)[member]) {}

  std::shared_ptr<detail::trials::group_state> group_;
  const detail::trials::trial_state* state_;
};

struct detail::trials::trial_access {
  static trial make(std::shared_ptr<group_state> group, std::size_t member = 0) {
    return {std::move(group), member};
  }
  /// Of a `trial` or a `trial_group`.
  template <class Running>
  static group_state& state_of(Running& running) noexcept {
    return *running.group_;
  }
};

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/impl/trial.ipp>
#endif
