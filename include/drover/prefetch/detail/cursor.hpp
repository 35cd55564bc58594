#pragma once

#include <cstdint>
#include <memory>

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

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/detail/impl/cursor.ipp>
#endif
