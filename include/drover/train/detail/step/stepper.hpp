#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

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

using loss_function = c10::function_ref<at::Tensor(at::TensorList batch)>;

/// A training step, less the types of its optimiser and its loss.
class stepper {
 public:
  virtual ~stepper() = default;

  virtual at::Tensor step(loss_function loss_of, at::TensorList batch) = 0;
  virtual void flush() = 0;
  virtual void drop_graphs() = 0;
  [[nodiscard]] virtual double loss_scale() const = 0;
  [[nodiscard]] virtual progress save() const = 0;
  virtual void restore(const progress& reached) = 0;
};

}  // namespace drover::detail::steps
