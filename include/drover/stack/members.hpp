#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/os/splitmix.hpp>
#include <drover/stack/detail/member_state.hpp>
#include <drover/sweep/trial_group.hpp>

/// Modules, losses and optimisers for many small models of one shape, trained as one.
namespace drover::stack {

/// The models of a stack, each with its own random numbers. It is the first argument of every stack
/// module, and in a sweep the `trial_group` serves as one. Copies refer to the same members.
class members {
 public:
  /// Outside a sweep: member `i` starts as a model would after `torch::manual_seed(seeds[i])`.
  /// Throws `error` if there are none.
  explicit members(const std::vector<std::uint64_t>& seeds)
      : state_(std::make_shared<detail::stacks::member_state>(seeds)) {}

  /// Each member starts as it would in a trial of its own.
  explicit(false) members(trial_group& group) {
    std::shared_ptr<void>& kept = detail::trials::trial_access::state_of(group).attachment();
    if (!kept) {
      detail::stacks::keep_freed_memory();
      kept = members(each(group, [](const trial& one) {
               return detail::splitmix::next(one.seed());
             })).state_;
    }
    state_ = std::static_pointer_cast<detail::stacks::member_state>(kept);
  }

  /// How many there are.
  [[nodiscard]] std::int64_t size() const noexcept { return state_->size(); }

  /// Calls `make()` for each member, while LibTorch draws that member's random numbers on the CPU,
  /// and stacks the tensors that it returns. Use it for weights of your own. Throws `error` if they
  /// are on another device.
  template <std::invocable Make>
  [[nodiscard]] torch::Tensor draw(Make make) const {
    const torch::Tensor all =
        torch::stack(state_->each_alone([&]() -> torch::Tensor { return make(); }));
    if (!all.is_cpu()) {
      detail::fail("the members of a stack have random numbers of their own only on the CPU. Draw ",
                   "there, and then move the result");
    }
    return all.detach();
  }

 private:
  friend detail::stacks::member_state& state_of(const members& all) noexcept { return *all.state_; }

  std::shared_ptr<detail::stacks::member_state> state_;
};

}  // namespace drover::stack
