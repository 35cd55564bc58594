#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <torch/nn/modules/rnn.h>
#include <torch/nn/pimpl.h>
#include <torch/nn/utils/rnn.h>
#include <torch/types.h>

#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/torch/autocast.hpp>

/// Faster stand-ins for LibTorch's recurrent layers. `forward` is not virtual, so a call through
/// LibTorch's class runs LibTorch's code. Gradients of gradients work, but more slowly than there.
/// A process keeps up to 128 MiB of the layers' memory between steps.
namespace drover::nn {

/// The calls of `LSTM` and `GRU`. Each is LibTorch's module, `Stock`, with its options, parameters
/// and first weights. Small float32 layers run on drover's kernel, and all others on
/// LibTorch's code. Malformed input gets LibTorch's errors.
template <class Derived, class Stock>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): they are inherited, and so public
class RecurrentImpl : public Stock {
  static constexpr bool is_lstm = std::same_as<Stock, torch::nn::LSTMImpl>;
  using packed_sequence = torch::nn::utils::rnn::PackedSequence;

 public:
  /// An LSTM's h and c, or a GRU's h. Each is [layers * directions, batch, hidden].
  using state =
      std::conditional_t<is_lstm, std::tuple<torch::Tensor, torch::Tensor>, torch::Tensor>;
  /// The state before the first step. Left out, it is zeros.
  using initial_state = std::conditional_t<is_lstm, std::optional<state>, state>;

  using Stock::Stock;

  /// The output at every step, and the final state.
  std::tuple<torch::Tensor, state> forward(const torch::Tensor& input,
                                           const initial_state& from = {}) {
    return forward_with_lengths(input, {}, from);
  }

  /// The same for rows that are padded at their ends, in any order. `lengths` has the real steps of
  /// each sample, and is on any device. The padding is never read, its output is zero, and the
  /// final state is that after each sample's own steps. Throws `error` unless every length is from
  /// 1 to the input's steps.
  std::tuple<torch::Tensor, state> forward_with_lengths(const torch::Tensor& input,
                                                        const torch::Tensor& lengths,
                                                        const initial_state& from = {}) {
    if (detail::recurrent::ignores_autocast(input)) {
      const autocast off(torch::kFloat32);
      return forward_with_lengths(uncast(input), lengths, uncast_state(from));
    }
    const torch::Tensor rows = steps_first(input);
    const step_layout layout = detail::recurrent::padded_layout(lengths, rows);
    if (!layers().takes(rows, layout, parts_of(from))) return stock_forward(input, layout, from);
    const auto all = layers().run(rows, layout, parts_of(from), /*every_step=*/true);
    return {steps_first(all.back().output), state_of(detail::recurrent::final_state(all))};
  }

  /// Only the output at each sample's last step, [batch, directions * hidden]. It takes less time
  /// and memory than selecting that from all of them. `lengths` is as above, and may be left out.
  /// In a bidirectional layer the reverse half has seen only that step, so use the final state to
  /// summarise a row from both ends.
  torch::Tensor last_step(const torch::Tensor& input, const torch::Tensor& lengths = {},
                          const initial_state& from = {}) {
    if (detail::recurrent::ignores_autocast(input)) {
      const autocast off(torch::kFloat32);
      return last_step(uncast(input), lengths, uncast_state(from));
    }
    const torch::Tensor rows = steps_first(input);
    const step_layout layout = detail::recurrent::padded_layout(lengths, rows);
    if (!layers().takes(rows, layout, parts_of(from))) {
      return last_rows(steps_first(std::get<0>(stock_forward(input, layout, from))), layout);
    }
    const bool both_ways = this->options_base.bidirectional();
    const auto all = layers().run(rows, layout, parts_of(from), /*every_step=*/both_ways);
    return both_ways ? last_rows(all.back().output, layout) : all.back().h;
  }

  /// The same as `forward` for a packed sequence. The output is packed as the input is.
  std::tuple<packed_sequence, state> forward_with_packed_input(const packed_sequence& input,
                                                               initial_state from = {}) {
    if (detail::recurrent::ignores_autocast(input.data())) {
      const autocast off(torch::kFloat32);
      return forward_with_packed_input(
          packed_sequence(uncast(input.data()), input.batch_sizes(), input.sorted_indices(),
                          input.unsorted_indices()),
          uncast_state(from));
    }
    const step_layout layout = detail::recurrent::packed_layout(input.batch_sizes(), input.data());
    if (!layout.packed() || !layers().takes(input.data(), layout, parts_of(from))) {
      return Stock::forward_with_packed_input(input, std::move(from));
    }
    const module_state sorted = in_order(parts_of(from), input.sorted_indices());
    const auto all = layers().run(input.data(), layout, sorted, /*every_step=*/true);
    return {packed_sequence(all.back().output, input.batch_sizes(), input.sorted_indices(),
                            input.unsorted_indices()),
            state_of(in_order(detail::recurrent::final_state(all), input.unsorted_indices()))};
  }

  /// A deep copy, on `device` if one is given, that is still drover's layer.
  [[nodiscard]] std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    auto copy = std::make_shared<Derived>(static_cast<const Derived&>(*this));
    static_cast<Stock&>(*copy) = dynamic_cast<Stock&>(*Stock::clone(device));
    return copy;
  }

 private:
  using module_state = detail::recurrent::module_state;
  using step_layout = detail::recurrent::step_layout;

  [[nodiscard]] detail::recurrent::layer_stack layers() const {
    using detail::recurrent::cell;
    return {is_lstm ? cell::lstm : cell::gru, this->options_base, this->flat_weights_,
            this->is_training()};
  }

  [[nodiscard]] torch::Tensor uncast(const torch::Tensor& tensor) const {
    const bool lowered = tensor.defined() && at::isReducedFloatingType(tensor.scalar_type());
    return lowered ? tensor.to(this->flat_weights_.front().scalar_type()) : tensor;
  }

  [[nodiscard]] initial_state uncast_state(const initial_state& from) const {
    const module_state parts = parts_of(from);
    return parts.h.defined() ? state_of({uncast(parts.h), uncast(parts.c)}) : from;
  }

  /// It is its own inverse.
  [[nodiscard]] torch::Tensor steps_first(const torch::Tensor& rows) const {
    return this->options_base.batch_first() && rows.dim() == 3 ? rows.transpose(0, 1) : rows;
  }

  std::tuple<torch::Tensor, state> stock_forward(const torch::Tensor& input,
                                                 const step_layout& layout,
                                                 const initial_state& from) {
    namespace rnn = torch::nn::utils::rnn;
    if (!layout.lengths.defined()) return Stock::forward(input, from);
    const bool batch_first = this->options_base.batch_first();
    const auto [output, final] = Stock::forward_with_packed_input(
        rnn::pack_padded_sequence(input, layout.lengths, batch_first, false), from);
    const auto steps = input.size(batch_first ? 1 : 0);
    return {std::get<0>(rnn::pad_packed_sequence(output, batch_first, 0, steps)), final};
  }

  static module_state parts_of(const initial_state& from) {
    if constexpr (is_lstm) {
      return from ? module_state{std::get<0>(*from), std::get<1>(*from)} : module_state{};
    } else {
      return {.h = from};
    }
  }

  static state state_of(const module_state& parts) {
    if constexpr (is_lstm) {
      return {parts.h, parts.c};
    } else {
      return parts.h;
    }
  }

  static module_state in_order(module_state parts, const torch::Tensor& samples) {
    for (torch::Tensor* part : {&parts.h, &parts.c}) {
      if (part->defined() && samples.defined()) *part = part->index_select(1, samples);
    }
    return parts;
  }
};

/// The module that an `LSTM` holds.
class LSTMImpl : public RecurrentImpl<LSTMImpl, torch::nn::LSTMImpl> {
 public:
  using RecurrentImpl::RecurrentImpl;
};
/// `torch::nn::LSTM`, several times faster where it is small. `->` reaches the calls of `LSTMImpl`.
TORCH_MODULE(LSTM);

/// The module that a `GRU` holds.
class GRUImpl : public RecurrentImpl<GRUImpl, torch::nn::GRUImpl> {
 public:
  using RecurrentImpl::RecurrentImpl;
};
/// `torch::nn::GRU`, several times faster where it is small. `->` reaches the calls of `GRUImpl`.
TORCH_MODULE(GRU);

}  // namespace drover::nn
