#pragma once

namespace drover::detail::trials {
struct extensible;
}

namespace drover::detail::steps {

/// What a checkpoint holds of a training step, besides its optimiser.
struct progress {
  using format = trials::extensible;

  int pending = 0;  ///< batches whose gradients are not yet in the weights
  double scale = 65536;
  int good_steps = 0;  ///< since the scale last changed
};

class resumable {
 public:
  [[nodiscard]] virtual progress save() const = 0;
  virtual void restore(const progress& reached) = 0;

 protected:
  ~resumable() = default;
};

}  // namespace drover::detail::steps
