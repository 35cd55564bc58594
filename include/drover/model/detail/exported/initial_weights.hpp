#pragma once

// New weights for those of an exported model's layers that are PyTorch's own, as their classes
// would draw them. The operator that takes a weight tells its layer.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/grad_mode.h>
#include <torch/nn/init.h>
#include <torch/types.h>

#include <drover/model/detail/exported/program.hpp>

namespace drover::detail::exported {

class initial_weights {
 public:
  explicit initial_weights(const program& of) : program_(&of) {
    for (std::size_t i = 0; i != of.weights().size(); ++i) note_name(i);
    for (const node& each : of.source().nodes) {
      for_each_value(each.arguments, [&](std::size_t value) {
        used_.insert(weight_at(value).unsafeGetTensorImpl());
      });
      if (each.in_layer) note_use(each);
    }
  }

  /// Draws those that have a name within the module at `path`, and are not frozen. The statistics
  /// of a norm stay with its frozen parameters, and also if it does not update them. Throws
  /// `error`, and changes nothing, if one belongs to no layer of PyTorch's.
  void draw(const std::string& path) const {
    const at::NoGradGuard no_grad;
    std::set<std::string> frozen;
    std::set<const void*> drawn;
    std::vector<std::pair<at::Tensor, rule>> due;
    for (std::size_t i = 0; const weight& each : program_->source().weights) {
      const at::Tensor& tensor = program_->weights()[i++];
      const bool is_parameter = each.kind == weight::role::parameter;
      const std::string owner = parent_of(each.name);
      if (is_parameter ? !tensor.requires_grad() : fixed_.contains(tensor.unsafeGetTensorImpl())) {
        frozen.insert(owner);
      }
      const bool wanted =
          is_parameter ? tensor.requires_grad() : is_statistic(each) && !frozen.contains(owner);
      if (!wanted || (!path.empty() && !each.name.starts_with(path + '.'))) continue;
      if (tensor.numel() == 0 || !drawn.insert(tensor.unsafeGetTensorImpl()).second) continue;
      if (const auto found = rules_.find(tensor.unsafeGetTensorImpl()); found != rules_.end()) {
        due.emplace_back(tensor, found->second);
      } else if (is_parameter && used_.contains(tensor.unsafeGetTensorImpl())) {
        fail(each.name, " belongs to none of PyTorch's layers, so only the model's code can draw ",
             "it. Give drover's exporter a function that builds the model, and choose one of its ",
             "draws with exported_options::draw");
      }
    }
    for (const auto& [tensor, how] : due) how(tensor);
  }

 private:
  using rule = std::function<void(const at::Tensor&)>;

  /// Other buffers stay as they are: one may be a fixed filter, or a table of positions.
  static bool is_statistic(const weight& buffer) {
    return buffer.kind == weight::role::buffer &&
           (buffer.name.ends_with("running_mean") || buffer.name.ends_with("running_var") ||
            buffer.name.ends_with("num_batches_tracked"));
  }

  static rule filled(double value) {
    return [value](const at::Tensor& tensor) { tensor.fill_(value); };
  }

  static rule uniform(std::int64_t fan_in) {
    const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
    return [bound](const at::Tensor& tensor) { tensor.uniform_(-bound, bound); };
  }

  /// For the weights whose use does not tell: attention's, and the counter of a batch norm.
  void note_name(std::size_t index) {
    const std::string& name = program_->source().weights[index].name;
    const at::Tensor& tensor = program_->weights()[index];
    if (name.ends_with("in_proj_bias"))
      attention_biases_.insert(name.substr(0, name.size() - 12) + "out_proj.bias");
    if (name.ends_with("_proj_weight") && tensor.dim() == 2) {
      set(tensor, [](const at::Tensor& matrix) { torch::nn::init::xavier_uniform_(matrix); });
    } else if (name.ends_with("in_proj_bias") || name.ends_with("num_batches_tracked") ||
               attention_biases_.contains(name)) {
      set(tensor, filled(0));
    }
  }

  void note_use(const node& call) {
    const std::string_view name = operator_name(call);
    const at::Tensor first = weight_in(call, "weight");
    if (name.ends_with("_norm")) {
      note_norm(call);
    } else if (name.starts_with("lstm") || name.starts_with("gru") || name.starts_with("rnn_")) {
      note_recurrent(call, name);
    } else if (!first.defined() || first.numel() == 0 || first.dim() == 0) {
      return;
    } else if (name == "linear" || name.starts_with("conv")) {
      const rule both = uniform(first.numel() / first.size(0));
      for (const char* each : {"weight", "bias"}) set(weight_in(call, each), both);
    } else if (name.starts_with("embedding")) {
      const operand* const padding = call.argument("padding_idx");
      const auto* const row = padding != nullptr ? padding->as<std::int64_t>() : nullptr;
      set(first, [zeroed = row != nullptr ? *row : -1](const at::Tensor& table) {
        table.normal_();
        if (zeroed >= 0) table[zeroed].zero_();
      });
    } else if (name == "prelu") {
      set(first, filled(0.25));
    }
  }

  void note_norm(const node& call) {
    for (const char* each : {"weight", "running_var"}) set(weight_in(call, each), filled(1));
    for (const char* each : {"bias", "running_mean"}) set(weight_in(call, each), filled(0));
    for (const char* each : {"training", "use_input_stats"}) {
      const operand* const mode = call.argument(each);
      const bool* const learns = mode != nullptr ? mode->as<bool>() : nullptr;
      if (learns != nullptr && !*learns) {
        fixed_.insert(weight_in(call, "running_mean").unsafeGetTensorImpl());
      }
    }
  }

  /// Each matrix and bias has a row for each gate of each unit, but for an LSTM's projection.
  void note_recurrent(const node& call, std::string_view name) {
    const at::Tensor first = weight_in(call, name.ends_with("_cell") ? "w_ih" : "params");
    if (!first.defined() || first.dim() != 2) return;
    const std::int64_t unless_lstm = name.starts_with("gru") ? 3 : 1;
    const rule all = uniform(first.size(0) / (name.starts_with("lstm") ? 4 : unless_lstm));
    for (const operand& each : call.arguments) {
      if (each.name == "input" || each.name == "hx") continue;
      for_each_value(std::span(&each, 1), [&](std::size_t value) { set(weight_at(value), all); });
    }
  }

  /// Undefined unless that argument is one of the model's weights, or a list that starts with one.
  [[nodiscard]] at::Tensor weight_in(const node& call, std::string_view argument) const {
    const operand* const given = call.argument(argument);
    if (given == nullptr || given->items.empty()) return {};
    const auto* const first = std::get_if<reference>(&given->items.front());
    return first != nullptr ? weight_at(first->value) : at::Tensor();
  }

  [[nodiscard]] at::Tensor weight_at(std::size_t value) const {
    return value < program_->weights().size() ? program_->weights()[value] : at::Tensor();
  }

  /// The first rule for a tensor stands.
  void set(const at::Tensor& tensor, rule how) {
    if (tensor.defined()) rules_.emplace(tensor.unsafeGetTensorImpl(), std::move(how));
  }

  const program* program_;
  std::map<const void*, rule> rules_;
  std::set<const void*> used_;
  std::set<const void*> fixed_;  // the means of norms that were exported as evaluating
  std::set<std::string> attention_biases_;
};

}  // namespace drover::detail::exported
