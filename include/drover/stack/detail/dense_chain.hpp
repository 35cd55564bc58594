#pragma once

// Linear layers in a row, as one call of the kernel and one node of autograd's graph.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/types.h>

#include <drover/kernels/forms.hpp>
#include <drover/model/detail/recurrent/kernel_operands.hpp>
#include <drover/stack/detail/stacked_module.hpp>

namespace drover::detail::stacks {

using namespace kernel_operands;

/// Null if there is none worth running. Tests change it.
inline const kernels::dense_form*& chosen_dense_form() {
  static const kernels::dense_form* form = kernels::fastest_dense_form();
  return form;
}

struct link {
  Tensor weight;  ///< [members, outputs, inputs]
  Tensor bias;    ///< may be undefined
  bool rectified = false;
};

/// An input, [members or 1, rows, features], and the layers that it goes through.
struct dense_chain {
  /// What is left of a link without its tensors.
  using outline = std::vector<std::pair<bool, bool>>;

  Tensor input;
  std::vector<link> links;

  static dense_chain from(at::TensorList tensors, const outline& shape) {
    const auto* next = tensors.begin();
    dense_chain chain{.input = *next++, .links = {}};
    for (const auto& [biased, rectified] : shape) {
      const Tensor& weight = *next++;
      chain.links.push_back({weight, biased ? *next++ : Tensor(), rectified});
    }
    return chain;
  }

  [[nodiscard]] variable_list tensors() const {
    variable_list all{input};
    for (const link& each : links) {
      all.push_back(each.weight);
      if (each.bias.defined()) all.push_back(each.bias);
    }
    return all;
  }

  [[nodiscard]] outline outlined() const {
    outline shape;
    for (const link& each : links) shape.emplace_back(each.bias.defined(), each.rectified);
    return shape;
  }

  [[nodiscard]] std::int64_t members() const { return links.front().weight.size(0); }

  /// It takes nothing malformed, so LibTorch reports that. It blocks for no cache but the first, so
  /// it leaves large layers to LibTorch too.
  [[nodiscard]] bool suits_kernel() const {
    constexpr std::int64_t most_weights = std::int64_t{1} << 18U;
    if (chosen_dense_form() == nullptr || !plain(input) || input.numel() == 0) return false;
    std::int64_t width = input.size(2);
    return std::ranges::all_of(links, [&](const link& each) {
      const std::int64_t inputs = std::exchange(width, each.weight.size(1));
      return width > 0 && width * inputs <= most_weights &&
             plain(each.weight, {members(), width, inputs}) &&
             (!each.bias.defined() || plain(each.bias, {members(), width}));
    });
  }

  [[nodiscard]] Tensor by_operators() const {
    Tensor rows = for_each_member(input, members());
    for (const auto& [weight, bias, rectified] : links) {
      rows = bias.defined() ? at::baddbmm(bias.unsqueeze(1), rows, weight.mT())
                            : at::bmm(rows, weight.mT());
      if (rectified) rows = at::relu(rows);
    }
    return rows;
  }
};

/// Runs a chain on the kernel, with no regard to autograd.
class dense_call {
 public:
  explicit dense_call(dense_chain given) : chain_(std::move(given)) {
    chain_.input = resolved(chain_.input);
    for (link& each : chain_.links) {
      each.weight = dense(each.weight);
      each.bias = dense(each.bias);
      layers_.push_back({.inputs = each.weight.size(2),
                         .outputs = each.weight.size(1),
                         .rectified = each.rectified,
                         .weights = address<const float>(each.weight),
                         .bias = address<const float>(each.bias)});
    }
  }

  [[nodiscard]] Tensor new_tape() const {
    std::int64_t pitches = 0;
    for (std::size_t l = 1; l != layers_.size(); ++l)
      pitches += kernels::row_pitch(layers_[l].inputs);
    return new_rows(pitches);
  }

  /// `tape` is undefined if no backward pass will follow.
  [[nodiscard]] Tensor forward(const Tensor& tape = {}) const {
    Tensor output = new_rows(layers_.back().outputs);
    run(chosen_dense_form()->forward, job_for(output, tape));
    return output;
  }

  /// The gradients of those of `wanted` that learn. It lists the chain's tensors.
  [[nodiscard]] variable_list backward(at::TensorList wanted, const Tensor& output,
                                       const Tensor& tape, const Tensor& gradients) {
    variable_list found{learns(wanted.front()) ? new_rows(layers_.front().inputs) : Tensor()};
    const auto next = [&] {
      const Tensor& of = wanted[found.size()];
      return address<float>(
          found.emplace_back(learns(of) ? at::empty(of.sizes(), at::kFloat) : Tensor()));
    };
    for (kernels::dense_layer& each : layers_) {
      each.weight_gradients = next();
      if (each.bias != nullptr) each.bias_gradients = next();
    }
    const Tensor from = resolved(gradients);
    kernels::dense_job job = job_for(output, tape);
    job.output_gradients = matrices_of(from);
    job.input_gradients = address<float>(found.front());
    run(chosen_dense_form()->backward, job);
    return found;
  }

 private:
  static kernels::strided_matrices matrices_of(const Tensor& rows) {
    return {address<const float>(rows), rows.size(0) == 1 ? 0 : rows.stride(0), rows.stride(1),
            rows.stride(2)};
  }

  [[nodiscard]] Tensor new_rows(std::int64_t columns) const {
    return at::empty({chain_.members(), chain_.input.size(1), columns}, at::kFloat);
  }

  [[nodiscard]] kernels::dense_job job_for(const Tensor& output, const Tensor& tape) const {
    return {.layers = layers_.data(),
            .depth = std::ssize(layers_),
            .rows = chain_.input.size(1),
            .input = matrices_of(chain_.input),
            .output = address<float>(output),
            .tape = address<float>(tape)};
  }

  void run(decltype(kernels::dense_form::forward) pass, const kernels::dense_job& job) const {
    share_out(chain_.members(),
              [&](std::int64_t first, std::int64_t last) { pass(job, first, last); });
  }

  dense_chain chain_;
  std::vector<kernels::dense_layer> layers_;
};

struct dense_node : torch::autograd::Function<dense_node> {
  using context = torch::autograd::AutogradContext;

  struct saved_outline : torch::CustomClassHolder {
    explicit saved_outline(dense_chain::outline of) : shape(std::move(of)) {}
    dense_chain::outline shape;
  };

  static Tensor forward(context* ctx, at::TensorList tensors, const dense_chain& chain) {
    const dense_call call(chain);
    variable_list saved = tensors.vec();
    Tensor output = call.forward(saved.emplace_back(call.new_tape()));
    saved.push_back(chain.links.back().rectified ? output : Tensor());
    ctx->save_for_backward(std::move(saved));
    ctx->saved_data["outline"] =
        c10::IValue::make_capsule(c10::make_intrusive<saved_outline>(chain.outlined()));
    return output;
  }

  static variable_list backward(context* ctx, const variable_list& gradients) {
    const auto kept = ctx->saved_data["outline"].toCapsule();
    const dense_chain::outline& shape = static_cast<const saved_outline&>(*kept).shape;
    const variable_list saved = ctx->get_saved_variables();
    const at::TensorList tensors(saved.data(), saved.size() - 2);
    variable_list found =
        at::GradMode::is_enabled()
            ? differentiable_gradients(tensors.vec(), gradients,
                                       [&](const variable_list& views) -> variable_list {
                                         return {dense_chain::from(views, shape).by_operators()};
                                       })
            : dense_call(dense_chain::from(tensors, shape))
                  .backward(tensors, saved.back(), saved[tensors.size()], gradients.front());
    found.emplace_back();  // for the chain
    return found;
  }
};

/// `input` is [members or 1, ..., features].
inline Tensor run_chain(const Tensor& input, std::vector<link> links) {
  const Tensor& weight = links.front().weight;
  require_stacked(input, weight.size(0), 3, "samples, ..., features");
  const dense_chain chain{input.dim() == 3 ? input : input.flatten(1, -2), std::move(links)};
  const variable_list tensors = chain.tensors();
  Tensor output;
  if (!chain.suits_kernel()) {
    output = chain.by_operators();
  } else if (at::GradMode::is_enabled() && std::ranges::any_of(tensors, learns)) {
    output = dense_node::apply(at::TensorList(tensors), chain);
  } else {
    output = dense_call(chain).forward();
  }
  if (input.dim() == 3) return output;
  return output.unflatten(1, input.sizes().slice(1, input.sizes().size() - 2));
}

}  // namespace drover::detail::stacks
