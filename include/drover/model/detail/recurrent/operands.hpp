#pragma once

// What goes into and comes out of recurrent layers.

#include <cstdint>

#include <torch/types.h>

#include <drover/kernels/recurrent_job.hpp>

namespace drover::detail::recurrent {

using kernels::cell;
using torch::Tensor;

/// Which rows of a tensor are which steps of which samples. All three are int64, on the CPU.
struct step_layout {
  Tensor lengths{};      ///< undefined if every sample has every step
  Tensor batch_sizes{};  ///< of packed sequences, [rows, features]; else [steps, batch, features]
  Tensor step_starts{};  ///< likewise: each step's first row

  [[nodiscard]] bool packed() const { return batch_sizes.defined(); }
  [[nodiscard]] std::int64_t steps(const Tensor& rows) const {
    return packed() ? batch_sizes.size(0) : rows.size(-3);
  }
  [[nodiscard]] std::int64_t batch(const Tensor& rows) const {
    return packed() ? lengths.size(0) : rows.size(-2);
  }
};

/// A layer's arguments, or their gradients. States are [batch, hidden]. Those and the biases may be
/// undefined.
struct operands {
  Tensor input{};
  Tensor h{};
  Tensor c{};
  Tensor input_weights{};
  Tensor hidden_weights{};
  Tensor input_bias{};
  Tensor hidden_bias{};
};

/// Its results, or their gradients.
struct results {
  Tensor output{};
  Tensor h{};
  Tensor c{};
};

struct direction {
  const kernels::recurrent_form* form = nullptr;
  cell kind = cell::lstm;
  bool reverse = false;
  bool every_step = true;  ///< or else it gives no output, only the final state
  step_layout layout{};
};

/// [layers * directions, batch, hidden]. A GRU has no `c`, and an initial state may have neither.
struct module_state {
  Tensor h{};
  Tensor c{};
};

}  // namespace drover::detail::recurrent
