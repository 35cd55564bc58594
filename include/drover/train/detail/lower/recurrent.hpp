#pragma once

// LSTMs and GRUs, on the kernel that drover::nn's run on.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <drover/model/detail/recurrent/direction.hpp>
#include <drover/train/detail/lower/layers.hpp>

namespace drover::detail::lower {

/// One direction of one layer.
class recurrent_pass {
 public:
  /// In the order of `recurrent::operands`. Those that are missing have no slot.
  using operands = std::array<value, 7>;

  recurrent_pass(recurrent::direction how, operands given)
      : how_(std::move(how)), in_(std::move(given)) {
    bool learning = false;
    for (value& each : in_) {
      if (each.on == nullptr) continue;
      each = in_floats(each);
      if (each.slot_learns && std::ranges::count(each.strides, 0) > 0) each = copied_to_slot(each);
      each = for_reading(each);
      learning = learning || each.slot_learns;
    }
    const value& x = in_[0];
    const std::int64_t hidden = in_[4].size(1);
    const auto result = [&](c10::IntArrayRef sizes) {
      value made{.on = x.on,
                 .sizes = extents(sizes),
                 .sampled = true,
                 .home = &x.on->target().new_slot(),
                 .strides = c10::contiguous_strides(sizes),
                 .slot_learns = learning};
      made.home->sample_stride = hidden;
      return made;
    };
    output = result({x.size(0), x.size(1), hidden});
    h = result({1, x.size(1), hidden});
    c = result({1, x.size(1), hidden});
    if (how_.reverse) return;
    // A model that reads only the last step then makes the kernel write no other.
    output.home->tail = h.home;
    output.home->tail_offset = (x.size(0) - 1) * h.numel();
  }

  void forward() {
    how_.every_step = output.home->is_read;
    std::array<Tensor, 7> all;
    for (std::size_t i = 0; i != all.size(); ++i) {
      if (in_[i].home != nullptr) all[i] = tensor_of(in_[i], in_[i].home->tensor);
    }
    call_.emplace(how_,
                  recurrent::operands{all[0], all[1], all[2], all[3], all[4], all[5], all[6]});
    tape_.clear();
    const recurrent::results made = call_->forward(goes_back_ ? &tape_ : nullptr);
    output.home->set(made.output);
    h.home->set(made.h);
    c.home->set(made.c);
    if (!goes_back_) call_.reset();
  }

  /// Once all that follows has its backward pass. Returns whether this needs one.
  bool prepare_backward() {
    for (const value* const each : {&output, &h, &c}) {
      if (!each->home->has_gradient) continue;
      each->home->set_gradient(each->on->target().new_scratch(each->numel()).view(each->sizes));
      goes_back_ = true;
    }
    for (const value& each : in_) {
      if (goes_back_ && each.slot_learns) each.home->has_gradient = true;
    }
    return goes_back_;
  }

  void backward() {
    const recurrent::operands found = call_->backward(
        std::exchange(tape_, {}),
        {output.home->gradient_tensor, h.home->gradient_tensor, c.home->gradient_tensor},
        in_[0].slot_learns, std::any_of(in_.begin() + 3, in_.end(), [](const value& each) {
          return each.slot_learns;
        }));
    call_.reset();
    const std::array all{
        &found.input,          &found.h,          &found.c,          &found.input_weights,
        &found.hidden_weights, &found.input_bias, &found.hidden_bias};
    for (std::size_t i = 0; i != all.size(); ++i) {
      if (in_[i].slot_learns) tensor_of(in_[i], in_[i].home->gradient_tensor).add_(*all[i]);
    }
  }

  value output;  ///< [steps, batch, hidden]
  value h;       ///< [1, batch, hidden]
  value c;

 private:
  static Tensor tensor_of(const value& x, const Tensor& memory) {
    if (memory.sizes() == x.sizes && memory.strides() == x.strides && x.offset == 0) return memory;
    return memory.as_strided(x.sizes, x.strides, memory.storage_offset() + x.offset);
  }

  recurrent::direction how_;
  operands in_;
  std::optional<recurrent::kernel_call> call_;
  std::vector<Tensor> tape_;
  bool goes_back_ = false;
};

/// Adds a pass to the program.
inline std::shared_ptr<const recurrent_pass> emit_pass(tape& on, recurrent::direction how,
                                                       recurrent_pass::operands given) {
  auto pass = std::make_shared<recurrent_pass>(std::move(how), std::move(given));
  on.target().add({.otherwise = [pass] { pass->forward(); }});
  on.later([pass, &on] {
    if (pass->prepare_backward()) on.target().add({.otherwise = [pass] { pass->backward(); }});
  });
  return pass;
}

inline std::vector<value> recurrent_layers(const call& c, recurrent::cell kind) {
  const recurrent::kernel_choice& choice = recurrent::chosen_kernel();
  if (!c.has("batch_first") || choice.form == nullptr) c.unsupported();
  const std::vector<value> states = c.tensors_in(c.raw("hx"));
  const std::vector<value> weights = c.tensors_in(c.raw("params"));
  const std::int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const std::int64_t passes = c.whole("num_layers") * directions;
  const std::int64_t each = c.flag("has_biases") ? 4 : 2;
  if (std::ssize(weights) != passes * each || c.self().dim() != 3) c.unsupported();
  const auto steps_first = [&](const value& x) {
    return c.flag("batch_first") ? transposed(x, 0, 1) : x;
  };

  value x = steps_first(c.self());
  std::array<std::vector<value>, 2> finals;
  std::vector<value> outputs;
  for (std::int64_t i = 0; i != passes; ++i) {
    recurrent_pass::operands given{x = in_floats(x)};
    for (std::size_t k = 0; k != states.size(); ++k) {
      given[1 + k] = rearranged(states[k], [&](const Tensor& all) { return all[i]; });
    }
    std::copy_n(weights.begin() + (i * each), each, given.begin() + 3);
    const kernels::recurrent_shape shape{kind, x.size(0), x.size(1), x.size(2), given[4].size(1)};
    if (!recurrent::runs_on_cpu_kernel(shape)) {
      refuse("a recurrent layer of ", shape.hidden, " units is too wide to gain");
    }
    const auto pass = emit_pass(c.on(), {choice.form, kind, i % directions == 1}, given);
    outputs.push_back(pass->output);
    finals[0].push_back(pass->h);
    finals[1].push_back(pass->c);
    if (std::ssize(outputs) != directions) continue;
    x = joined(std::exchange(outputs, {}), 2);
    if (i + 1 == passes || !c.flag("train") || c.is("dropout", 0)) continue;
    x = c.is("dropout", 1) ? x * 0 : dropped_out(c, x, c["dropout"], x.sizes);
  }
  std::vector<value> results{steps_first(x)};
  for (std::size_t k = 0; k != states.size(); ++k) results.push_back(joined(finals[k], 0));
  return results;
}

}  // namespace drover::detail::lower
