#pragma once

// What every call from LibTorch's tensors to one of drover's kernels needs.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>

#include <drover/kernels/float_mode.hpp>

namespace drover::detail::kernel_operands {

using torch::Tensor;
using torch::autograd::variable_list;

/// Whether a kernel for this device can take it.
inline bool plain(const Tensor& tensor, at::Device device = at::kCPU) {
  return tensor.defined() && tensor.device() == device && tensor.scalar_type() == at::kFloat &&
         tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._fw_grad(0).defined();
}

inline bool learns(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

template <class T>
T* address(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  if constexpr (std::is_const_v<T>) {
    return tensor.const_data_ptr<std::remove_const_t<T>>();
  } else {
    return tensor.mutable_data_ptr<T>();
  }
}

/// With its values really in its memory: autograd passes on some zeros and negations only as flags.
inline Tensor resolved(const Tensor& tensor) {
  return tensor._is_zerotensor() ? at::zeros(tensor.sizes(), tensor.options())
                                 : tensor.resolve_neg();
}

inline Tensor dense(const Tensor& tensor) {
  return tensor.defined() ? resolved(tensor).contiguous() : tensor;
}

inline Tensor dense_rows(const Tensor& rows) {
  return rows.defined() && rows.stride(-1) == 1 ? resolved(rows) : dense(rows);
}

/// Calls `work` for ranges of the numbers below `count`, on LibTorch's threads and in the kernels'
/// floating-point mode.
inline void share_out(std::int64_t count,
                      c10::function_ref<void(std::int64_t, std::int64_t)> work) {
  const auto in_mode = [&](std::int64_t first, std::int64_t last) {
    const kernels::float_mode mode;
    work(first, last);
  };
  if (count == 1 || at::get_num_threads() == 1) return in_mode(0, count);
  // `at::parallel_for` is inline, and runs on one thread unless the program has -fopenmp. This
  // loop is compiled into LibTorch.
  const Tensor numbers = at::arange(count, at::kLong);
  at::TensorIteratorConfig().add_const_input(numbers).build().for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t size, std::int64_t /*one*/) {
        const std::int64_t first = *reinterpret_cast<const std::int64_t*>(data[0]);
        in_mode(first, first + size);
      },
      /*grain_size=*/1);
}

/// Gradients that have a graph of their own, for `create_graph`. A kernel's have none, so `compute`
/// does its work again in LibTorch's operators. `gradients` are those of what that returns.
inline variable_list differentiable_gradients(
    variable_list operands, const variable_list& gradients,
    c10::function_ref<variable_list(const variable_list&)> compute) {
  // Through views, or a tensor given twice would get its whole gradient twice.
  variable_list wanted;
  for (Tensor& each : operands) {
    if (learns(each)) wanted.push_back(each = each.view_as(each));
  }
  const variable_list results = compute(operands);
  variable_list used;
  variable_list seeds;
  for (std::size_t i = 0; i != gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    used.push_back(results[i]);
    seeds.push_back(gradients[i]);
  }
  if (used.empty()) return variable_list(operands.size());
  const variable_list found = torch::autograd::grad(used, wanted, seeds, /*retain_graph=*/true,
                                                    /*create_graph=*/true, /*allow_unused=*/true);
  auto next = found.begin();
  for (Tensor& each : operands) each = learns(each) ? *next++ : Tensor();
  return operands;
}

}  // namespace drover::detail::kernel_operands
