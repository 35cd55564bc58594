#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include <ATen/autocast_mode.h>
#include <torch/types.h>

#include <drover/model/detail/recurrent/autograd.hpp>
#include <drover/model/detail/recurrent/direction.hpp>
#include <drover/model/detail/recurrent/gpu_check.hpp>
#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::recurrent {

step_layout padded_layout(const Tensor& lengths, const Tensor& steps_first) {
  if (!lengths.defined()) return {};
  if (steps_first.dim() != 3 || lengths.dim() != 1 || lengths.size(0) != steps_first.size(1) ||
      !c10::isIntegralType(lengths.scalar_type(), /*includeBool=*/false)) {
    fail("a recurrent layer needs an input of three dimensions and a whole number for the length ",
         "of each sample, but got ", c10::str(lengths.scalar_type(), " lengths ", lengths.sizes()),
         " for ", c10::str(steps_first.sizes()),
         " [steps, batch, features]; is batch_first right?");
  }
  const Tensor own = at::empty(lengths.sizes(), at::kLong).copy_(lengths);
  const auto* const values = address<const std::int64_t>(own);
  for (std::int64_t i = 0; i != own.size(0); ++i) {
    if (values[i] >= 1 && values[i] <= steps_first.size(0)) continue;
    fail("sample ", i, " has length ", values[i], ", but a recurrent layer needs from 1 to the ",
         "input's ", steps_first.size(0), " steps: leave out empty samples, and cut the lengths ",
         "when you cut the rows");
  }
  return {.lengths = own};
}

step_layout packed_layout(const Tensor& batch_sizes, const Tensor& rows) {
  if (rows.dim() != 2 || batch_sizes.dim() != 1 || batch_sizes.numel() == 0 ||
      batch_sizes.scalar_type() != at::kLong) {
    return {};
  }
  const Tensor sizes = batch_sizes.clone(at::MemoryFormat::Contiguous);
  const c10::IntArrayRef each(address<const std::int64_t>(sizes),
                              static_cast<std::size_t>(sizes.numel()));
  if (!std::ranges::is_sorted(each, std::greater()) || each.back() < 1 ||
      sizes.sum().item<std::int64_t>() != rows.size(0)) {
    return {};
  }
  // The samples are sorted by length, so each has as many steps as there are sizes above its index.
  const Tensor lengths = sizes.bincount().slice(0, 1).flip(0).cumsum(0).flip(0);
  return {.lengths = lengths, .batch_sizes = sizes, .step_starts = sizes.cumsum(0) - sizes};
}

Tensor last_rows(const Tensor& steps_first, const step_layout& layout) {
  if (!layout.lengths.defined()) return steps_first.select(0, -1);
  const Tensor last = (layout.lengths - 1).to(steps_first.device()).view({1, -1, 1});
  return steps_first.gather(0, last.expand({-1, -1, steps_first.size(2)})).squeeze(0);
}

bool ignores_autocast(const Tensor& input) {
  if (!input.defined()) return false;
  if (input.is_cpu()) return at::autocast::is_autocast_enabled(at::kCPU);
  return at::autocast::is_autocast_enabled(at::kCUDA) &&
         at::autocast::get_autocast_dtype(at::kCUDA) == at::kBFloat16;
}

inline bool has_kernel(const Tensor& rows, const step_layout& layout) {
  if (!plain(rows, rows.device()) || rows.numel() == 0) return false;
  if (rows.is_cuda()) return !layout.lengths.defined();
  return rows.is_cpu() && chosen_kernel().form != nullptr;
}

/// `has` says whether a tensor has some sizes.
template <class Has>
bool weights_fit(const operands& of, const kernels::recurrent_shape& layer, bool bias, Has has) {
  const std::int64_t gates = (layer.kind == cell::lstm ? 4 : 3) * layer.hidden;
  return has(of.input_weights, {gates, layer.inputs}) &&
         has(of.hidden_weights, {gates, layer.hidden}) &&
         (!bias || (has(of.input_bias, {gates}) && has(of.hidden_bias, {gates})));
}

inline bool is_worthwhile(const kernels::recurrent_shape& layer, at::Device device) {
  if (device.is_cuda()) return runs_on_gpu(layer.kind, layer.hidden, layer.inputs, device);
  return runs_on_cpu_kernel(layer);
}

bool layer_stack::suits(const Tensor& rows, const step_layout& layout,
                        const module_state& initial) const {
  if (!rows.defined() || !has_kernel(rows, layout) || options.proj_size() != 0) return false;
  const bool stacked =
      rows.is_cuda() && rows.dim() == 4 && !weights.empty() && weights.front().dim() == 3;
  const int rank = layout.packed() ? 2 : 3;
  if ((!stacked && rows.dim() != rank) || rows.size(-1) != options.input_size()) return false;
  const auto has = [&](const Tensor& tensor, c10::DimVector sizes) {
    if (stacked) sizes.insert(sizes.begin(), rows.size(0));
    return plain(tensor, rows.device()) && tensor.sizes() == c10::IntArrayRef(sizes);
  };
  const std::int64_t batch = layout.batch(rows);
  const std::int64_t hidden = options.hidden_size();
  const std::int64_t count = options.num_layers() * directions();
  const auto is_state = [&](const Tensor& given) { return has(given, {count, batch, hidden}); };
  const bool from_zero = !initial.h.defined() && !initial.c.defined();
  if (!from_zero && (!is_state(initial.h) || (kind == cell::lstm && !is_state(initial.c))))
    return false;
  if (hidden < 1 || count < 1 || std::ssize(weights) != count * weights_each()) return false;
  for (std::int64_t i = 0; i != count; ++i) {
    const std::int64_t inputs = i < directions() ? rows.size(-1) : directions() * hidden;
    const kernels::recurrent_shape layer{kind, layout.steps(rows), batch, inputs, hidden};
    if (!weights_fit(operands_of(i, {}, {}), layer, options.bias(), has) ||
        !is_worthwhile(layer, rows.device()))
      return false;
  }
  return true;
}

bool layer_stack::takes(const Tensor& rows, const step_layout& layout,
                        const module_state& initial) const {
  deferral& deferred = deferred_calls();
  if (!deferred.is_on || layout.lengths.defined()) return suits(rows, layout, initial);
  deferred.owes_kernel = rows.defined() && rows.is_cpu() && suits(rows, layout, initial);
  return false;
}

std::vector<results> layer_stack::run(Tensor rows, const step_layout& layout,
                                      const module_state& initial, bool every_step) const {
  std::vector<results> all;
  for (std::int64_t layer = 1; layer <= options.num_layers(); ++layer) {
    const bool last = layer == options.num_layers();
    direction how{chosen_kernel().form, kind, false, every_step || !last, layout};
    all.push_back(run_direction(how, operands_of(std::ssize(all), rows, initial)));
    Tensor output = std::exchange(all.back().output, {});
    if (options.bidirectional()) {
      how.reverse = true;
      all.push_back(run_direction(how, operands_of(std::ssize(all), rows, initial)));
      output = at::cat({output, std::exchange(all.back().output, {})}, -1);
    }
    rows = output;
    if (!last) rows = drop ? drop(output) : at::dropout(output, options.dropout(), training);
  }
  all.back().output = rows;
  return all;
}

operands layer_stack::operands_of(std::int64_t index, const Tensor& rows,
                                  const module_state& initial) const {
  const auto own = weights.begin() + (index * weights_each());
  return {.input = rows,
          .h = initial.h.defined() ? initial.h.select(-3, index) : Tensor(),
          .c = initial.c.defined() ? initial.c.select(-3, index) : Tensor(),
          .input_weights = own[0],
          .hidden_weights = own[1],
          .input_bias = options.bias() ? own[2] : Tensor(),
          .hidden_bias = options.bias() ? own[3] : Tensor()};
}

/// One part of each of the results, along a new dimension before the samples. Undefined if they
/// lack it.
inline Tensor stacked(const std::vector<results>& all, Tensor results::* part) {
  variable_list parts;
  for (const results& each : all) parts.push_back(each.*part);
  return parts.front().defined() ? at::stack(parts, -3) : Tensor();
}

module_state final_state(const std::vector<results>& all) {
  return {.h = stacked(all, &results::h), .c = stacked(all, &results::c)};
}

bool run_on_kernel(cell kind, torch::jit::Stack& stack, bool every_step, bool with_state,
                   const own_dropout& drop) {
  const auto given = torch::jit::last(stack, argument::count);
  const std::vector<Tensor> weights = given[argument::params].toTensorVector();
  const std::vector<Tensor> states = kind == cell::lstm
                                         ? given[argument::hx].toTensorVector()
                                         : std::vector{given[argument::hx].toTensor(), Tensor()};
  if (weights.size() < 2 || states.size() != 2 || given[argument::input].toTensor().dim() < 3)
    return false;
  const auto steps_first = [swap = given[argument::batch_first].toBool()](const Tensor& rows) {
    return swap ? rows.transpose(-3, -2) : rows;
  };
  const auto options =
      torch::nn::detail::RNNOptionsBase(torch::kLSTM, weights[0].size(-1), weights[1].size(-1))
          .num_layers(given[argument::num_layers].toInt())
          .bias(given[argument::has_biases].toBool())
          .dropout(given[argument::dropout].toDouble())
          .bidirectional(given[argument::bidirectional].toBool());
  const layer_stack layers{kind, options, weights, given[argument::train].toBool(), drop};
  const Tensor rows = steps_first(given[argument::input].toTensor());
  const module_state initial{states[0], states[1]};
  if (!layers.suits(rows, {}, initial)) return false;

  every_step = every_step || options.bidirectional();
  const auto all = layers.run(rows, {}, initial, every_step);
  const auto final = with_state ? final_state(all) : module_state{};
  torch::jit::drop(stack, argument::count);
  torch::jit::push(stack, steps_first(every_step ? all.back().output : all.back().h.unsqueeze(-3)),
                   final.h);
  if (kind == cell::lstm) stack.emplace_back(final.c);
  return true;
}

void run_on_libtorch(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  if (!torch::jit::peek(stack, argument::input, argument::count).toTensor().is_cuda())
    return op.callBoxed(stack);
  torch::jit::Stack given = torch::jit::pop(stack, argument::count);
  const bool training = given[argument::train].toBool();
  const double rate = std::exchange(given[argument::dropout], 0.0).toDouble();
  given[argument::train] =
      training || at::GradMode::is_enabled();  // or cuDNN keeps nothing to go back with
  const std::int64_t parts =
      training && rate > 0 ? std::exchange(given[argument::num_layers], 1).toInt() : 1;
  const bool lstm = given[argument::hx].isTensorList();
  const variable_list weights = given[argument::params].toTensorVector();
  const variable_list states =
      lstm ? given[argument::hx].toTensorVector() : variable_list{given[argument::hx].toTensor()};
  std::vector<variable_list> finals(states.size());
  Tensor rows = given[argument::input].toTensor();
  for (std::int64_t part = 0; part != parts; ++part) {
    torch::jit::Stack call = given;
    variable_list own = states;
    for (Tensor& each : own) each = each.chunk(parts).at(static_cast<std::size_t>(part));
    const std::int64_t share = std::ssize(weights) / parts;
    call[argument::input] = part == 0 ? rows : at::dropout(rows, rate, true);
    call[argument::hx] = lstm ? c10::IValue(own) : c10::IValue(own.front());
    call[argument::params] =
        variable_list(weights.begin() + (part * share), weights.begin() + ((part + 1) * share));
    op.callBoxed(call);
    rows = call.front().toTensor();
    for (std::size_t i = 0; i != finals.size(); ++i) finals[i].push_back(call[i + 1].toTensor());
  }
  stack.emplace_back(std::move(rows));
  for (const variable_list& each : finals)
    stack.emplace_back(parts == 1 ? each.front() : at::cat(each));
}

}  // namespace drover::detail::recurrent
