#pragma once

// All the layers and directions of one call to a recurrent module.

#include <cstdint>
#include <functional>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/nn/options/rnn.h>
#include <torch/types.h>

#include <drover/model/detail/recurrent/operands.hpp>
#include <drover/torch/detail/linkage.hpp>

namespace drover::detail::recurrent {

/// The layout of padded rows. Throws `error` unless each sample has a length that fits.
DROVER_TORCH_RUNTIME step_layout padded_layout(const Tensor& lengths, const Tensor& steps_first);

/// The layout of packed rows, if `batch_sizes` is that of a `PackedSequence`; else it is not
/// packed.
DROVER_TORCH_RUNTIME step_layout packed_layout(const Tensor& batch_sizes, const Tensor& rows);

/// Each sample's last row of [steps, batch, features].
DROVER_TORCH_RUNTIME Tensor last_rows(const Tensor& steps_first, const step_layout& layout);

/// On the CPU the kernel is faster, and LibTorch's LSTM throws on a processor that lacks the
/// lower precision. Asked for bfloat16, cuDNN's layers run in float16, where nothing scales the
/// loss.
DROVER_TORCH_RUNTIME bool ignores_autocast(const Tensor& input);

/// What drops elements between two layers, if LibTorch's dropout does not.
using own_dropout = std::function<Tensor(const Tensor&)>;

/// A module's options and weights, for the length of one call. On a GPU, every tensor may have a
/// further first dimension, for the members of a stack.
struct layer_stack {
  cell kind;
  const torch::nn::detail::RNNOptionsBase& options;
  const std::vector<Tensor>& weights;  ///< in LibTorch's order
  bool training;
  own_dropout drop{};

  /// Whether the kernel takes this call. It takes nothing malformed, so LibTorch reports that.
  [[nodiscard]] DROVER_TORCH_RUNTIME bool suits(const Tensor& rows, const step_layout& layout,
                                                const module_state& initial) const;

  /// The same, but no while a step is being recorded: that must see ATen's operator.
  [[nodiscard]] DROVER_TORCH_RUNTIME bool takes(const Tensor& rows, const step_layout& layout,
                                                const module_state& initial) const;

  /// The results of each direction of each layer; the last has the output of the whole.
  [[nodiscard]] DROVER_TORCH_RUNTIME std::vector<results> run(Tensor rows,
                                                              const step_layout& layout,
                                                              const module_state& initial,
                                                              bool every_step) const;

 private:
  [[nodiscard]] std::int64_t directions() const { return options.bidirectional() ? 2 : 1; }
  [[nodiscard]] std::int64_t weights_each() const { return options.bias() ? 4 : 2; }

  [[nodiscard]] DROVER_TORCH_RUNTIME operands operands_of(std::int64_t index, const Tensor& rows,
                                                          const module_state& initial) const;
};

DROVER_TORCH_RUNTIME module_state final_state(const std::vector<results>& all);

/// Those of ATen's `lstm.input` and `gru.input`.
struct argument {
  enum position : std::uint8_t {
    input,
    hx,
    params,
    has_biases,
    num_layers,
    dropout,
    train,
    bidirectional,
    batch_first,
    count
  };
};

/// Does the work of those operators, unless it returns false. Without `every_step`, the output is
/// the last step alone, as a sequence of one.
DROVER_TORCH_RUNTIME bool run_on_kernel(cell kind, torch::jit::Stack& stack, bool every_step = true,
                                        bool with_state = true, const own_dropout& drop = {});

/// Calls one of those operators. On a GPU it gives cuDNN one layer at a time, since the state of
/// cuDNN's dropout is in no checkpoint, and a new seed frees it even if a graph uses it.
DROVER_TORCH_RUNTIME void run_on_libtorch(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace drover::detail::recurrent

#ifndef DROVER_SEPARATE_TORCH
#include <drover/model/detail/recurrent/impl/layers.ipp>
#endif
