#pragma once

#include <cstddef>
#include <exception>
#include <iterator>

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

}  // namespace drover
