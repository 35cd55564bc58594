#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/queue_types.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/train/detail/checkpoint/part.hpp>

namespace drover::detail::trials {

/// A queue's position.
class queue_position_part final : public part {
 public:
  /// `before_resuming` is called as the loop in which the trial had stopped starts again.
  queue_position_part(std::function<pipeline*()> line, group_state& trial,
                      std::function<void()> before_resuming)
      : part(stage::value),
        line_(std::move(line)),
        trial_(&trial),
        before_resuming_(std::move(before_resuming)) {}
  queue_position_part(const queue_position_part&) = delete;
  queue_position_part& operator=(const queue_position_part&) = delete;
  ~queue_position_part() override {
    if (pipeline* const line = line_()) line->before_resuming() = nullptr;
  }

  [[nodiscard]] bool was_in_loop(const json& saved) const override {
    return decode<bool>(field_of(saved, "in_loop"));
  }

  json save(save_context& to) override {
    // Once a pass is over nothing is skipped, even by a loop that always asks for the same epoch.
    const queue_position at = line_()->position();
    const bool in_use = to.kind == save_kind::mid_epoch && at.batches > 0 &&
                        (resuming() || line_()->stats().batches != batches_before_epoch_);
    json saved = encode(at.batches > 0 && !in_use ? queue_position{.epoch = at.epoch + 1} : at);
    add_field(saved, "in_loop", encode(in_use && line_()->in_pass()));
    return saved;
  }

  void restore(const json& saved, restore_context& from) override {
    if (from.again && trial_->in_epoch()) return;  // the loop over batches is starting
    // A pass that comes before the epochs skips nothing.
    if (from.when == restoring::before_epochs && decode<queue_position>(saved).batches > 0) return;
    seek(saved);
    if (!was_in_loop(saved)) return;
    // The members of a group share a queue.
    line_()->before_resuming() = [others = line_()->before_resuming(), own = before_resuming_] {
      if (others) others();
      own();
    };
  }

  void restore_version_1(const json& saved, const tensor_dict& /*file*/) override { seek(saved); }

  /// A resumed epoch skips batches in its first pass over a queue, so a later pass, to measure the
  /// training error say, is no place to come back to.
  [[nodiscard]] bool resumable() const override {
    return line_()->passes() - passes_before_epoch_ <= 1;
  }

  void epoch_begins() override {
    ++epochs_begun_;
    batches_before_epoch_ = line_()->stats().batches;
    passes_before_epoch_ = line_()->passes();
  }

 private:
  [[nodiscard]] bool resuming() const noexcept {
    return epochs_begun_ <= 1 && resumed_at_.batches > 0;
  }

  void seek(const json& saved) {
    resumed_at_ = decode<queue_position>(saved);
    line_()->seek(resumed_at_);
  }

  std::function<pipeline*()> line_;
  group_state* trial_;
  std::function<void()> before_resuming_;
  queue_position resumed_at_;
  std::int64_t passes_before_epoch_ = 0;
  std::int64_t batches_before_epoch_ = 0;
  int epochs_begun_ = 0;
};

}  // namespace drover::detail::trials
