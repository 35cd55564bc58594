#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/nn/pimpl.h>
#include <torch/types.h>

#include <drover/os/error.hpp>
#include <drover/os/splitmix.hpp>
#include <drover/stack/detail/stacked_module.hpp>
#include <drover/stack/members.hpp>
#include <drover/train/detail/optim/member_wise.hpp>

namespace drover::stack {

/// Dropout with a rate for each member. A member's masks depend only on its seed and on how many it
/// has had, whatever the stack and the device. They are not those of `torch::nn::Dropout`.
class DropoutImpl : public detail::stacks::stacked_module {
 public:
  /// Throws `error` unless there is a rate from 0 to 1 for each member.
  DropoutImpl(const members& all, const std::vector<double>& rates)
      : stacked_module(all), all_(all), idle_(std::ranges::count(rates, 0.0) == members_) {
    if (std::ssize(rates) != members_) {
      detail::fail("a stack of ", members_, " needs a dropout rate for each member, but got ",
                   rates.size());
    }
    std::vector<std::int32_t> least_kept;
    std::vector<double> scales;
    for (const double rate : rates) {
      const bool proper = rate >= 0 && rate <= 1;
      if (!proper) detail::fail("a dropout rate must be from 0 to 1, not ", rate);
      least_kept.push_back(static_cast<std::int32_t>(std::min((rate - 0.5) * 0x1p32, 0x1p31 - 1)));
      scales.push_back(rate < 1 ? 1 / (1 - rate) : 0);
    }
    least_kept_ = torch::tensor(least_kept, torch::kInt32);
    scales_ = torch::tensor(scales, torch::kFloat64);
  }
  /// With one rate for all.
  DropoutImpl(const members& all, double rate)
      : DropoutImpl(all, std::vector(static_cast<std::size_t>(all.size()), rate)) {}

  /// Takes [members or 1, samples, ...]. Outside training it changes nothing.
  torch::Tensor forward(const torch::Tensor& input) {
    detail::stacks::require_stacked(input, members_, 2, "samples, ...");
    if (!is_training()) return input;
    const torch::Tensor& counters = state_of(all_).noise;
    counters.add_(static_cast<std::int64_t>(detail::splitmix::step));
    if (idle_) return detail::stacks::for_each_member(input, members_);
    const torch::Tensor bits =
        hashed(counters, input.numel() / input.size(0)).unflatten(1, input.sizes().slice(1));
    const torch::Tensor kept = bits >= detail::along_members(least_kept_, bits);
    return input * (kept * detail::along_members(scales_.to(input.scalar_type()), bits));
  }

  using Module::to;
  /// As `torch::nn::Module::to`.
  void to(torch::Device device, bool /*non_blocking*/ = false) override {
    for (torch::Tensor* each : {&state_of(all_).noise, &least_kept_, &scales_}) {
      *each = each->to(device);
    }
  }
  /// As `torch::nn::Module::to`.
  void to(torch::Device device, torch::Dtype /*type*/, bool non_blocking = false) override {
    to(device, non_blocking);
  }

 private:
  /// `count` random int32 for each counter. They come from plain operators, so that a CUDA graph
  /// can replay them, and need no generator for each member.
  static torch::Tensor hashed(const torch::Tensor& counters, std::int64_t count) {
    const auto stir = [](const torch::Tensor& bits, int shift, auto factor) {
      return bits.bitwise_right_shift(shift).bitwise_xor_(bits).mul_(factor);
    };
    constexpr std::int64_t wide_factor = 0x2545f4914f6cdd1d;
    const torch::Tensor keys = stir(stir(counters, 32, wide_factor), 29, wide_factor).unsqueeze(1);
    const auto key = [&](int shift) { return keys.bitwise_right_shift(shift).to(torch::kInt32); };
    const torch::Tensor places = torch::arange(count, counters.options().dtype(torch::kInt32));
    const torch::Tensor bits = stir(places * 0x2c1b3c6d + key(32), 16, 0x7feb352d);
    return stir(bits.add_(key(8)), 15, 0x297a2d39);
  }

  members all_;
  bool idle_;
  torch::Tensor least_kept_;  // no buffers, since a state dict must not have them
  torch::Tensor scales_;
};
/// Holds a `DropoutImpl`.
TORCH_MODULE(Dropout);

}  // namespace drover::stack
