#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/pipeline.hpp>

namespace drover::detail {

/// The consumer's hold on one pass. It keeps the pipeline alive, and ends the pass when it goes.
class cursor {
 public:
  DROVER_RUNTIME cursor(std::shared_ptr<pipeline> line, std::int64_t epoch);
  cursor(const cursor&) = delete;
  cursor& operator=(const cursor&) = delete;
  ~cursor() { line_->stop(plan_); }

  [[nodiscard]] pipeline& line() const noexcept { return *line_; }

  /// Does nothing the second time.
  void start() {
    if (started_) return;
    index_ = line_->first_batch(*plan_);
    line_->start(plan_);
    started_ = true;
  }

  /// The current batch and those after it.
  [[nodiscard]] std::int64_t remaining() const noexcept {
    return plan_->batches - (started_ ? index_ : line_->first_batch(*plan_));
  }

  /// Taking may run ahead of the current batch.
  [[nodiscard]] bool has_ready() const { return line_->has_ready(plan_); }
  [[nodiscard]] batch_outcome take() const { return line_->take(plan_); }

  /// Counts the current batch as consumed.
  void hand_over() const { line_->hand_over(plan_, index_); }
  void advance() {
    ++index_;
    if (const auto& action = line_->between_batches()) action();
  }

 private:
  std::shared_ptr<pipeline> line_;
  pipeline::pass plan_;
  std::int64_t index_ = 0;
  bool started_ = false;
};

}  // namespace drover::detail

namespace drover {
namespace detail {
struct range_access;
}

/// One pass over an epoch: a sized, move-only input view. It starts at `begin()`, and keeps its
/// queue's threads alive. A batch counts as consumed once it is read or stepped over, and that is
/// also when its producer's exception is thrown. For one thread at a time.
template <class Batch>
class batch_range : public std::ranges::view_base {
  struct state;

 public:
  class iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    /// Valid until the next increment; copy it to keep it.
    Batch& operator*() const {
      state_->fetch();
      if (state_->failure) std::rethrow_exception(state_->failure);
      return *state_->current;
    }
    Batch* operator->() const { return std::addressof(**this); }

    /// A loop that catches a batch's exception may step on to the next batch.
    iterator& operator++() {
      if (!state_->current && !state_->failure) static_cast<void>(**this);
      state_->current.reset();
      state_->failure = nullptr;
      state_->pass->advance();
      return *this;
    }
    void operator++(int) { ++*this; }

    bool operator==(std::default_sentinel_t /*end*/) const noexcept {
      return state_->pass->remaining() == 0;
    }

   private:
    friend batch_range;
    explicit iterator(state& shared) noexcept : state_(&shared) {}

    state* state_;
  };

  [[nodiscard]] iterator begin() {
    state_->pass->start();
    return iterator(*state_);
  }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

  /// The batches that are left.
  [[nodiscard]] std::size_t size() const noexcept {
    return static_cast<std::size_t>(state_->pass->remaining());
  }

 private:
  friend detail::range_access;

  struct state {
    std::unique_ptr<detail::cursor> pass;
    std::function<Batch(detail::cursor&)> next;
    std::optional<Batch> current{};
    std::exception_ptr failure{};

    void fetch() {
      if (current || failure) return;
      try {
        Batch fetched = next(*pass);
        pass->hand_over();
        current.emplace(std::move(fetched));
      } catch (...) {
        failure = std::current_exception();
      }
    }
  };

  explicit batch_range(state parts) : state_(std::make_unique<state>(std::move(parts))) {}

  std::unique_ptr<state> state_;
};

static_assert(std::ranges::input_range<batch_range<int>> && std::ranges::view<batch_range<int>> &&
              std::ranges::sized_range<batch_range<int>>);

namespace detail {

/// Lets the queue make a range, and a device or a framework deliver its batches another way.
struct range_access {
  /// `next(cursor&)` gives each batch in turn.
  template <class Next>
  static auto make(std::unique_ptr<cursor> pass, Next next) {
    using range = batch_range<decltype(next(*pass))>;
    return range(typename range::state{.pass = std::move(pass), .next = std::move(next)});
  }

  /// Takes the pass out of a range that has no batch in hand.
  template <class Batch>
  static std::unique_ptr<cursor> release(batch_range<Batch> range) {
    if (range.state_->current || range.state_->failure) {
      fail("cannot convert a range of batches while one is being read: convert it before the loop");
    }
    return std::move(range.state_->pass);
  }

  /// The range with `convert` applied once to each batch.
  template <class Batch, class Convert>
  static auto map(batch_range<Batch> range, Convert convert) {
    auto next = [inner = std::move(range.state_->next),
                 convert = std::move(convert)](cursor& pass) { return convert(inner(pass)); };
    return make(release(std::move(range)), std::move(next));
  }
};

}  // namespace detail
}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/batch_range.ipp>
#endif
