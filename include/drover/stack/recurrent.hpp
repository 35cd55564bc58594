#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <torch/nn/modules/rnn.h>
#include <torch/nn/pimpl.h>

#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/os/error.hpp>
#include <drover/stack/detail/stacked_direction.hpp>
#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/dropout.hpp>
#include <drover/stack/members.hpp>
#include <drover/torch/autocast.hpp>

namespace drover::stack {

/// The calls of `LSTM` and `GRU`, which are those of `nn::LSTM` and `nn::GRU` with a first
/// dimension that counts the members. Small float32 layers on the CPU run on drover's kernel.
template <class Stock, class Options>
class RecurrentImpl : public detail::stacks::stacked_module {
  static constexpr bool is_lstm = std::same_as<Stock, torch::nn::LSTMImpl>;
  using Tensor = torch::Tensor;

 public:
  /// An LSTM's h and c, or a GRU's h. Each is [members, layers * directions, samples, hidden].
  using state = std::conditional_t<is_lstm, std::tuple<Tensor, Tensor>, Tensor>;

  /// `dropout` has each member's rate between the layers; left out, all have that of `options`.
  /// Throws `error` for a `proj_size`.
  RecurrentImpl(const members& all, const Options& options, const std::vector<double>& dropout = {})
      : stacked_module(all),
        all_(all),
        options_(stack_from<Stock>(all, options)->options_base),
        weights_(parameters()),
        dropout_(register_module(
            "dropout", dropout.empty() ? Dropout(all, options.dropout()) : Dropout(all, dropout))) {
    if (options_.proj_size() != 0) {
      detail::fail("a stack's LSTM has no proj_size: put a stack::Linear after it instead");
    }
  }
  /// With LibTorch's defaults for the other options.
  RecurrentImpl(const members& all, std::int64_t inputs, std::int64_t hidden)
      : RecurrentImpl(all, Options(inputs, hidden)) {}

  /// The output at every step, and the final state. `input` is [members or 1, steps, samples,
  /// features], or has its samples first with `batch_first`. Left out, `from` is zeros. Throws
  /// `error` for a wrong shape.
  std::tuple<Tensor, state> forward(const Tensor& input, const std::optional<state>& from = {}) {
    return forward_with_lengths(input, {}, from);
  }

  /// The same for rows that are padded at their ends. `lengths` has the real steps of each sample,
  /// which are the same for all the members.
  std::tuple<Tensor, state> forward_with_lengths(const Tensor& input, const Tensor& lengths,
                                                 const std::optional<state>& from = {}) {
    const auto all = run(input, layout_of(input, lengths), from, /*every_step=*/true);
    const auto [h, c] = detail::recurrent::final_state(all);
    const Tensor output = steps_first(all.back().output);
    if constexpr (is_lstm) {
      return {output, {h.transpose(0, 1), c.transpose(0, 1)}};
    } else {
      return {output, h.transpose(0, 1)};
    }
  }

  /// Only the output at each sample's last step, [members, samples, directions * hidden], which
  /// takes less time and memory.
  Tensor last_step(const Tensor& input, const Tensor& lengths = {},
                   const std::optional<state>& from = {}) {
    const step_layout layout = layout_of(input, lengths);
    const auto all = run(input, layout, from, /*every_step=*/options_.bidirectional());
    if (!options_.bidirectional()) return all.back().h;
    // As one model's steps, with the members' features side by side.
    const Tensor wide = all.back().output.permute({1, 2, 0, 3}).flatten(2);
    return detail::recurrent::last_rows(wide, layout).unflatten(1, {members_, -1}).transpose(0, 1);
  }

 private:
  using step_layout = detail::recurrent::step_layout;
  using results = detail::recurrent::results;

  /// It is its own inverse.
  [[nodiscard]] Tensor steps_first(const Tensor& rows) const {
    return options_.batch_first() ? rows.transpose(1, 2) : rows;
  }

  [[nodiscard]] step_layout layout_of(const Tensor& input, const Tensor& lengths) const {
    const char* const wanted =
        options_.batch_first() ? "samples, steps, features" : "steps, samples, features";
    detail::stacks::require_stacked(input, members_, 4, wanted);
    if (input.dim() != 4 || input.numel() == 0 || input.size(3) != options_.input_size()) {
      detail::fail("this layer needs [members, ", wanted, "] with ", options_.input_size(),
                   " features and nothing empty, but got ", c10::str(input.sizes()));
    }
    if (lengths.defined() && lengths.dim() != 1) {
      detail::fail("the members of a stack share their lengths: give one for each sample, not ",
                   c10::str(lengths.sizes()));
    }
    return detail::recurrent::padded_layout(lengths, steps_first(input)[0]);
  }

  /// A list with an item for each direction of each layer.
  [[nodiscard]] std::vector<Tensor> states_in(const Tensor& given, std::int64_t samples) const {
    const std::int64_t count = options_.num_layers() * (options_.bidirectional() ? 2 : 1);
    if (!given.defined()) return std::vector<Tensor>(static_cast<std::size_t>(count));
    const std::vector<std::int64_t> wanted{members_, count, samples, options_.hidden_size()};
    if (given.sizes() != wanted) {
      detail::fail("this layer needs a state of ", c10::str(c10::IntArrayRef(wanted)), ", but got ",
                   c10::str(given.sizes()));
    }
    return given.unbind(1);
  }

  /// Two matrices, and two biases that may be undefined. Directions count through all the layers.
  [[nodiscard]] std::array<Tensor, 4> weights_of(std::size_t direction) const {
    if (!options_.bias()) return {weights_[2 * direction], weights_[(2 * direction) + 1]};
    const Tensor* const own = &weights_[4 * direction];
    return {own[0], own[1], own[2], own[3]};
  }

  /// The results of each direction of each layer; the last has the output of the whole.
  std::vector<results> run(const Tensor& input, const step_layout& layout,
                           const std::optional<state>& from, bool every_step) {
    using namespace detail::recurrent;
    const autocast off(torch::kFloat32);
    const auto uncast = [&](const Tensor& given) {
      const bool lowered = given.defined() && at::isReducedFloatingType(given.scalar_type());
      return lowered ? given.to(weights_.front().scalar_type()) : given;
    };
    Tensor rows = uncast(steps_first(input));
    module_state initial;
    if constexpr (is_lstm) {
      if (from) std::tie(initial.h, initial.c) = *from;
    } else {
      if (from) initial.h = *from;
    }
    const std::vector<Tensor> h = states_in(uncast(initial.h), rows.size(2));
    const std::vector<Tensor> c = states_in(uncast(initial.c), rows.size(2));
    std::vector<results> all;
    std::size_t taped = 0;
    for (std::int64_t layer = 1; layer <= options_.num_layers(); ++layer) {
      const bool last = layer == options_.num_layers();
      const auto go = [&](bool reverse) {
        const std::size_t i = all.size();
        const auto [input_weights, hidden_weights, input_bias, hidden_bias] = weights_of(i);
        const direction how{chosen_kernel().form, is_lstm ? cell::lstm : cell::gru, reverse,
                            every_step || !last, layout};
        const operands in{rows, h[i], c[i], input_weights, hidden_weights, input_bias, hidden_bias};
        taped += detail::stacks::tape_bytes(how, in);
        all.push_back(detail::stacks::run_stacked_direction(how, in));
        return std::exchange(all.back().output, {});
      };
      Tensor output = go(false);
      if (options_.bidirectional()) output = torch::cat({output, go(true)}, -1);
      rows = last ? output : dropout_(output);
    }
    if (const std::atomic_ref most(most_taped_); taped > most) {
      state_of(all_).tape_bytes += taped - most.exchange(taped);
    }
    all.back().output = rows;
    return all;
  }

  members all_;
  torch::nn::detail::RNNOptionsBase options_;
  std::vector<Tensor> weights_;  // in LibTorch's order
  Dropout dropout_;
  std::size_t most_taped_ = 0;  // its part of the members' `tape_bytes`
};

/// A `torch::nn::LSTM` for each member.
using LSTMImpl = RecurrentImpl<torch::nn::LSTMImpl, torch::nn::LSTMOptions>;
/// Holds an `LSTMImpl`.
TORCH_MODULE(LSTM);

/// A `torch::nn::GRU` for each member.
using GRUImpl = RecurrentImpl<torch::nn::GRUImpl, torch::nn::GRUOptions>;
/// Holds a `GRUImpl`.
TORCH_MODULE(GRU);

}  // namespace drover::stack
