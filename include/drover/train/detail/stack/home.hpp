#pragma once

// Where the members' weights and moments lie, so that one kernel can reach them all. The modules
// and the optimisers stay ordinary ones, whose memory has merely moved. So do their checkpoints.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <typeinfo>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/train/detail/optim/update_rule.hpp>
#include <drover/train/optimisers.hpp>

namespace drover::detail::stacks {

using at::Tensor;

/// What a stack needs of one parameter of an optimiser.
struct slot {
  Tensor weight;
  const torch::optim::OptimizerOptions* options;
  std::int64_t offset;  ///< in a member's row
};

/// SGD, Adam or AdamW, of LibTorch's or of drover's.
class member_optimiser {
 public:
  explicit member_optimiser(torch::optim::Optimizer& optimiser) : optimiser_(&optimiser) {}

  /// Lists its parameters afresh. Returns why a stack cannot step it, or null.
  const char* refresh() {
    namespace stock = torch::optim;
    const std::type_info& type = typeid(*optimiser_);
    decoupled_ = type == typeid(optim::AdamW) || type == typeid(stock::AdamW);
    adaptive_ = decoupled_ || type == typeid(optim::Adam) || type == typeid(stock::Adam);
    if (!adaptive_ && type != typeid(optim::SGD) && type != typeid(stock::SGD))
      return "its optimiser is not SGD, Adam or AdamW";
    slots_.clear();
    floats_ = 0;
    for (const auto& group : optimiser_->param_groups()) {
      if (with_options(group.options(), [](const auto& own) {
            if constexpr (requires { own.amsgrad(); })
              return own.amsgrad();
            else
              return false;
          })) {
        return "its optimiser has amsgrad";
      }
      for (const Tensor& each : group.params()) {
        if (!each.requires_grad()) continue;
        if (each.scalar_type() != at::kFloat || each.layout() != at::kStrided ||
            !each.is_contiguous() || find(each)) {
          return "a weight is not contiguous float32, or is listed twice";
        }
        slots_.push_back({each, &group.options(), std::exchange(floats_, floats_ + each.numel())});
      }
    }
    return slots_.empty() ? "it has no weights" : nullptr;
  }

  [[nodiscard]] const std::vector<slot>& slots() const noexcept { return slots_; }
  [[nodiscard]] std::int64_t floats() const noexcept { return floats_; }
  [[nodiscard]] bool is_adaptive() const noexcept { return adaptive_; }

  [[nodiscard]] std::optional<std::size_t> find(const Tensor& weight) const noexcept {
    for (std::size_t i = 0; i != slots_.size(); ++i) {
      if (slots_[i].weight.is_same(weight)) return i;
    }
    return std::nullopt;
  }

  /// A parameter's moments, which are null if it keeps none, and the number of its next step.
  struct state {
    std::array<Tensor*, 2> moments{};
    std::int64_t* steps = nullptr;
    std::int64_t next = 1;
  };

  [[nodiscard]] state state_of(const slot& at) const {
    namespace stock = torch::optim;
    const auto of_adam = [](auto& own) {
      return state{{&own.exp_avg(), &own.exp_avg_sq()}, &own.step(), own.step() + 1};
    };
    if (decoupled_)
      return of_adam(fused::state_for<stock::AdamWParamState>(*optimiser_, at.weight));
    if (adaptive_) return of_adam(fused::state_for<stock::AdamParamState>(*optimiser_, at.weight));
    if (static_cast<const stock::SGDOptions&>(*at.options).momentum() == 0) return {};
    Tensor& momentum =
        fused::state_for<stock::SGDParamState>(*optimiser_, at.weight).momentum_buffer();
    return {{&momentum, nullptr}, nullptr, momentum.defined() ? 2 : 1};
  }

  [[nodiscard]] kernels::update_rule rule_for(const slot& at, std::int64_t step) const {
    return with_options(*at.options, [step](const auto& own) { return rule_of(own, step); });
  }

 private:
  template <class Visit>
  [[nodiscard]] auto with_options(const torch::optim::OptimizerOptions& options, Visit visit) const
      -> decltype(visit(torch::optim::SGDOptions(0))) {
    if (decoupled_) return visit(static_cast<const torch::optim::AdamWOptions&>(options));
    return adaptive_ ? visit(static_cast<const torch::optim::AdamOptions&>(options))
                     : visit(static_cast<const torch::optim::SGDOptions&>(options));
  }

  torch::optim::Optimizer* optimiser_;
  std::vector<slot> slots_;
  std::int64_t floats_ = 0;
  bool adaptive_ = false;
  bool decoupled_ = false;
};

/// For members with equally many weights.
struct home {
  struct row {
    std::int64_t number;
    std::vector<slot> tenants;

    [[nodiscard]] bool holds(const std::vector<slot>& slots) const {
      return std::ranges::equal(
          tenants, slots, [](const slot& a, const slot& b) { return a.weight.is_same(b.weight); });
    }
  };

  Tensor memory;                      ///< [members, 3, weights]: the weights, and then each moment
  std::map<std::size_t, row> rows{};  ///< by member

  /// Moves a tensor's elements to their place, unless they are there. One that is undefined starts
  /// as zeros. It keeps its identity, and so do its views.
  void adopt(Tensor& tensor, const slot& at, std::int64_t number, std::int64_t part) const {
    void* const place = static_cast<float*>(memory.mutable_data_ptr()) +
                        (((number * 3) + part) * memory.size(2)) + at.offset;
    if (tensor.defined() && tensor.const_data_ptr() == place) return;
    const at::NoGradGuard no_grad;
    if (!tensor.defined()) tensor = at::zeros_like(at.weight);
    memory[number][part].narrow(0, at.offset, at.weight.numel()).view_as(at.weight).copy_(tensor);
    // cuDNN has a recurrent layer's weights share one block.
    if (tensor.storage().nbytes() != at.weight.nbytes() || !tensor.is_contiguous() ||
        tensor.scalar_type() != at::kFloat) {
      tensor.set_data(at::empty_like(at.weight));
    }
    const auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
    tensor.storage().set_data_ptr_noswap(
        {place, new c10::Storage(memory.storage()), release, memory.device()});
  }
};

}  // namespace drover::detail::stacks
