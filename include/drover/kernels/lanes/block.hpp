// Part of recurrent.hpp: which rows belong to the lanes of one block of samples.
//
// Every lane starts at turn 0, with its first step or, in reverse, with its last. One that has
// ended, or has no sample, goes on with inputs of zero; its results are dropped and its gradients
// are zero. So the arithmetic needs no masks.

class sample_block {
 public:
  explicit sample_block(const recurrent_layer& layer)
      : layer_(&layer),
        zeros_(work_plan::divide_up(layer.shape.inputs + layer.shape.hidden, lanes)),
        dropped_(work_plan::divide_up(layer.shape.inputs + layer.shape.hidden, lanes)) {}

  void move_to(std::int64_t block) noexcept {
    first_ = block * block_samples;
    turns_ = 0;
    fewest_turns_ = layer_->shape.steps;
    for (std::int64_t l = 0; l != block_samples; ++l) {
      lengths_[l] = 0;
      if (first_ + l >= layer_->shape.batch) continue;
      lengths_[l] = layer_->lengths != nullptr ? layer_->lengths[first_ + l] : layer_->shape.steps;
      fewest_turns_ = smaller(fewest_turns_, lengths_[l]);
      turns_ = lengths_[l] > turns_ ? lengths_[l] : turns_;
    }
    const bool in_step =
        lengths_[block_samples - 1] != 0 && (!layer_->reverse || fewest_turns_ == turns_);
    shared_turns_ = in_step ? fewest_turns_ : 0;
  }

  /// Those of the longest sample.
  [[nodiscard, gnu::always_inline]] std::int64_t turns() const noexcept { return turns_; }
  /// False if no sample has its last step at this turn.
  [[nodiscard, gnu::always_inline]] bool may_end_at(std::int64_t turn) const noexcept {
    return turn + 1 >= fewest_turns_;
  }

  /// Whether each sample's rows for so many turns follow each other in memory.
  [[nodiscard, gnu::always_inline]] bool has_runs(const sequences<const float>& input,
                                                  std::int64_t turns) const noexcept {
    return turns <= shared_turns_ && !layer_->reverse && layer_->step_starts == nullptr &&
           input.step_stride == layer_->shape.inputs;
  }

  template <class Float>
  [[nodiscard, gnu::always_inline]] lane_rows<Float, block_samples> rows_at(
      const sequences<Float>& all, std::int64_t turn) const noexcept {
    lane_rows<Float, block_samples> rows;
    const bool reverse = layer_->reverse;
    const std::int64_t* const starts = layer_->step_starts;
    if (turn < shared_turns_) {
      const std::int64_t step = reverse ? turns_ - 1 - turn : turn;
      Float* const first = all.data + ((starts != nullptr ? starts[step] : step) * all.step_stride);
#pragma GCC unroll 32
      for (std::int64_t l = 0; l != block_samples; ++l)
        rows.of[l] = first + ((first_ + l) * all.sample_stride);
      return rows;
    }
    Float* const none = spare(all.data);
    for (std::int64_t l = 0; l != block_samples; ++l) {
      const std::int64_t step = reverse ? lengths_[l] - 1 - turn : turn;
      rows.of[l] = turn >= lengths_[l]
                       ? none
                       : all.data + ((starts != nullptr ? starts[step] : step) * all.step_stride) +
                             ((first_ + l) * all.sample_stride);
    }
    return rows;
  }

  /// The rows of a state, for the samples with from `least` to `most` steps.
  template <class Float>
  [[nodiscard]] lane_rows<Float, block_samples> rows_of(Float* state, std::int64_t least,
                                                        std::int64_t most) const noexcept {
    lane_rows<Float, block_samples> rows;
    for (std::int64_t l = 0; l != block_samples; ++l) {
      const bool wanted = state != nullptr && lengths_[l] >= least && lengths_[l] <= most;
      rows.of[l] = wanted ? state + ((first_ + l) * layer_->shape.hidden) : spare(state);
    }
    return rows;
  }

 private:
  [[gnu::always_inline]] const float* spare(const float* /*to_read*/) const noexcept {
    return zeros_.scalars();
  }
  [[gnu::always_inline]] float* spare(float* /*to_write*/) const noexcept {
    return dropped_.scalars();
  }

  const recurrent_layer* layer_;
  buffer zeros_;
  buffer dropped_;
  std::int64_t first_ = 0;
  std::int64_t turns_ = 0;
  std::int64_t fewest_turns_ = 0;
  std::int64_t shared_turns_ = 0;  ///< those at which all lanes are at the same step
  std::int64_t lengths_[block_samples]{};
};
