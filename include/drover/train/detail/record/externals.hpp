#pragma once

// The tensors that pending calls take and none of them has made: weights, and the batch.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include <ATen/EmptyTensor.h>
#include <ATen/core/function_schema.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <drover/train/detail/record/placeholder.hpp>

namespace drover::detail::record {

struct external {
  Tensor tensor;
  const c10::FunctionSchema* first_user;
  // As that found it.
  bool learns;
  std::span<std::byte> memory{};  ///< empty if there is no copy of it
  std::size_t copy = 0;
};

/// The dispatcher does not show a tensor being frozen, or written to through a pointer. So this
/// keeps each one's flag, and the bytes of a small one that does not learn.
class external_list {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return all_.size(); }
  [[nodiscard]] const external& operator[](std::size_t i) const { return all_[i]; }
  [[nodiscard]] auto begin() const noexcept { return all_.begin(); }
  [[nodiscard]] auto end() const noexcept { return all_.end(); }

  /// `size()` if it is not among them.
  [[nodiscard]] std::size_t find(const Tensor& tensor) const noexcept {
    std::size_t i = 0;
    while (i != all_.size() && !all_[i].tensor.is_same(tensor)) ++i;
    return i;
  }

  void add(const Tensor& tensor, const c10::FunctionSchema* user) {
    external& added = all_.emplace_back(external{tensor, user, tensor.requires_grad()});
    if (!tensor.is_cpu()) return;
    if (added.learns) {
      if (!tensor.is_leaf()) return;
      accumulators_.resize(std::max(accumulators_.size(), all_.size()));
      accumulators_[all_.size() - 1] = torch::autograd::impl::grad_accumulator(tensor);
    } else if (tensor.has_storage() && !tensor.is_nested() && !tensor._is_zerotensor()) {
      const std::size_t bytes =
          at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
      if (bytes == 0 || bytes > most_bytes) return;
      added.memory = {static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr())), bytes};
      added.copy = copies_.size();
      copies_.insert(copies_.end(), added.memory.begin(), added.memory.end());
    }
  }

  [[nodiscard]] bool has_changed(const external& one) const {
    return one.tensor.requires_grad() != one.learns ||
           (!one.memory.empty() &&
            std::memcmp(one.memory.data(), &copies_[one.copy], one.memory.size()) != 0);
  }

  /// Calls `work` with each as its first user found it.
  void as_they_were(c10::function_ref<void()> work) {
    accumulators_.clear();
    std::vector<external*> changed;
    for (external& each : all_) {
      if (has_changed(each)) changed.push_back(&each);
    }
    const auto swap = [&](external* each) {
      const bool now = each->tensor.requires_grad();
      if (now != each->learns) each->tensor.set_requires_grad(std::exchange(each->learns, now));
      std::swap_ranges(each->memory.begin(), each->memory.end(), copies_.data() + each->copy);
    };
    std::ranges::for_each(changed, swap);
    const auto restore =
        c10::make_scope_exit([&] { std::ranges::for_each(changed | std::views::reverse, swap); });
    work();
  }

  void clear() noexcept {
    all_.clear();
    copies_.clear();
  }

 private:
  static constexpr std::size_t most_bytes = 1U << 15U;

  std::vector<external> all_;
  std::vector<std::byte> copies_;
  // `autograd::grad` looks for these before it can be seen. They are slow to make, so they are
  // kept.
  std::vector<node_pointer> accumulators_;
};

}  // namespace drover::detail::record
