#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace drover::detail::trials {
struct extensible;
}

namespace drover::detail::steps {

/// For how many steps a loss is left unwatched, on batches of one shape.
struct rest {
  std::uint64_t shape = 0;
  int length = 0;
  int left = 0;
};

/// All that decides whether a step is compiled, besides its calls.
struct attempts {
  using format = trials::extensible;

  std::vector<rest> rests{};
  std::vector<std::uint64_t> sequences{};  ///< hashes of the calls that may have a program
  int age = 0;                             ///< of that list, in steps
};

/// What a checkpoint holds of a training step, besides its optimiser.
struct progress {
  using format = trials::extensible;

  int pending = 0;  ///< batches whose gradients are not yet in the weights
  double scale = 65536;
  int good_steps = 0;  ///< since the scale last changed
  attempts compiling{};
  std::int64_t taken = 0;  ///< steps beside other models, which decide its random numbers
};

using loss_function = c10::function_ref<at::Tensor(at::TensorList batch)>;

/// A training step, less the types of its optimiser and its loss.
class stepper {
 public:
  virtual ~stepper() = default;

  virtual at::Tensor step(loss_function loss_of, at::TensorList batch) = 0;
  virtual void flush() = 0;
  virtual void drop_graphs() = 0;
  virtual void use_libtorch() = 0;
  [[nodiscard]] virtual std::string describe() const = 0;
  [[nodiscard]] virtual double loss_scale() const = 0;
  [[nodiscard]] virtual progress save() const = 0;
  virtual void restore(const progress& reached) = 0;
};

/// A `prediction_step`, less the type of its function.
class predictor {
 public:
  virtual ~predictor() = default;

  virtual at::Tensor predict(loss_function function, at::TensorList batch) = 0;
  [[nodiscard]] virtual std::string describe() const = 0;
};

/// Calls `function` with each tensor of a list that has `Count`.
template <std::size_t Count, class Function>
auto unpacking(Function& function) {
  return [&function](at::TensorList given) -> at::Tensor {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return function(given[I]...);
    }(std::make_index_sequence<Count>{});
  };
}

}  // namespace drover::detail::steps
