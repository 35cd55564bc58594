#pragma once

// The calls that a loss function has made in this step, with their arguments.

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <drover/model/detail/recurrent/layers.hpp>
#include <drover/train/detail/record/call_tree.hpp>
#include <drover/train/detail/record/externals.hpp>

namespace drover::detail::record {

/// Nothing for any operator but those that drover's recurrent kernel can stand in for.
inline std::optional<recurrent::cell> cell_of(const c10::OperatorHandle& op) {
  if (op.schema().overload_name() != "input") return std::nullopt;
  if (op.schema().name() == "aten::lstm") return recurrent::cell::lstm;
  return op.schema().name() == "aten::gru" ? std::optional(recurrent::cell::gru) : std::nullopt;
}

inline void invoke(const c10::OperatorHandle& op, std::optional<recurrent::cell> kernel,
                   torch::jit::Stack& stack) {
  if (!kernel) return op.callBoxed(stack);
  if (!recurrent::run_on_kernel(*kernel, stack)) recurrent::run_on_libtorch(op, stack);
}

/// Calls `work` with the settings that the thread had at some call.
inline void with_settings(c10::impl::LocalDispatchKeySet keys, bool gradients,
                          at::ScalarType autocast, c10::function_ref<void()> work) {
  const c10::InferenceMode normal(false);
  const c10::AutoGradMode mode(gradients);
  const c10::impl::ForceDispatchKeyGuard as_then(keys);
  const auto before = at::autocast::get_autocast_dtype(at::kCUDA);
  const auto restore =
      c10::make_scope_exit([&] { at::autocast::set_autocast_dtype(at::kCUDA, before); });
  at::autocast::set_autocast_dtype(at::kCUDA, autocast);
  work();
}

struct pending_call {
  c10::OperatorHandle op;
  std::optional<recurrent::cell> kernel;
  call_node* node;
  std::size_t first_argument;
  std::size_t first_result;
  // The thread's settings.
  c10::impl::LocalDispatchKeySet keys;
  bool gradients;
  at::ScalarType autocast;
  std::array<std::uint32_t, 2> noise{};  ///< the keys of its masks
};

struct pending_calls {
  std::vector<pending_call> calls;
  std::vector<c10::IValue> arguments;
  std::vector<c10::TensorImpl*> results;
  external_list externals;
  std::size_t placeholders = 0;

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments_of(const pending_call& call) const {
    return c10::ArrayRef(arguments).slice(call.first_argument, call.op.schema().arguments().size());
  }

  [[nodiscard]] Tensor result_of(const pending_call& call, std::size_t index) const {
    return Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
        results[call.first_result + index]));
  }

  void clear() noexcept {
    calls.clear();
    arguments.clear();
    results.clear();
    externals.clear();
    placeholders = 0;
    before_noise_.reset();
  }

  /// For the latest call, from the generator that a checkpoint holds.
  void draw_noise() {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock(generator.mutex());
    auto& source = *generator.get<at::CPUGeneratorImpl>();
    if (!before_noise_) before_noise_ = source.engine();
    calls.back().noise = {source.random(), source.random()};
  }

  /// Runs them all, and makes each placeholder the real result. If one throws, the rest are empty.
  void make_real() {
    take_back_noise();
    std::size_t i = 0;
    const auto give = [&](std::size_t index, const Tensor& real) {
      const Tensor given = result_of(calls[i], index);
      result_form& result = calls[i].node->results[index];
      if (!result.is_that_argument) placeholder::in(given)->become(given, real);
      result.stand_in.reset();
      auto* const was = dynamic_cast<placeholder*>(given.unsafeGetTensorImpl());
      if (was != nullptr && was->last_writer == i) was->connect(given);
    };
    const c10::impl::ExcludeDispatchKeyGuard unwatched(watching);
    try {
      externals.as_they_were([&] {
        for (; i != calls.size(); ++i) {
          std::size_t index = 0;
          for_each_tensor(run(calls[i], arguments_of(calls[i]).vec()),
                          [&](const Tensor& real) { give(index++, real); });
        }
      });
    } catch (...) {
      for (; i != calls.size(); ++i) {
        for (std::size_t index = 0; index != calls[i].node->results.size(); ++index) {
          if (calls[i].node->results[index].stand_in.defined()) give(index, at::empty({0}));
        }
      }
      throw;
    }
  }

  /// Runs them all apart from the placeholders, and returns the value of one of those. `place`
  /// follows the operators.
  [[nodiscard]] Tensor compute(const Tensor& wanted, const c10::FunctionSchema*& place) const {
    std::vector<Tensor> values(placeholders);
    std::vector<std::size_t> uses_left(placeholders);
    const auto take = [&](const Tensor& given) {
      const placeholder* const stand_in = placeholder::in(given);
      if (stand_in == nullptr) return given;
      Tensor value = values[stand_in->number];
      if (--uses_left[stand_in->number] == 0) values[stand_in->number].reset();
      return value;
    };
    const auto count_use = [&](const Tensor& given) {
      if (const placeholder* const stand_in = placeholder::in(given)) ++uses_left[stand_in->number];
    };
    for_each_tensor(arguments, count_use);
    count_use(wanted);
    for (const pending_call& call : calls) {
      place = &call.op.schema();
      std::size_t index = 0;
      for_each_tensor(run(call, with_tensors(arguments_of(call), take)), [&](const Tensor& real) {
        const placeholder* const stand_in = placeholder::in(result_of(call, index++));
        if (stand_in != nullptr && uses_left[stand_in->number] > 0) values[stand_in->number] = real;
      });
    }
    place = nullptr;
    return take(wanted);
  }

 private:
  /// So that LibTorch draws its own masks, unless something else has used the generator since.
  void take_back_noise() const {
    if (!before_noise_) return;
    at::mt19937 expected = *before_noise_;
    for (const pending_call& call : calls) {
      for (int k = 0; call.node->draws && k != 2; ++k) expected();
    }
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock(generator.mutex());
    auto& source = *generator.get<at::CPUGeneratorImpl>();
    const at::mt19937_data_pod now = source.engine().data();
    if (now.next_ == expected.data().next_ && now.state_ == expected.data().state_)
      source.set_engine(*before_noise_);
  }

  static torch::jit::Stack run(const pending_call& call, torch::jit::Stack stack) {
    with_settings(call.keys, call.gradients, call.autocast,
                  [&] { invoke(call.op, call.kernel, stack); });
    return stack;
  }

  std::optional<at::mt19937> before_noise_;
};

}  // namespace drover::detail::record
