#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <drover/os/error.hpp>
#include <drover/os/this_process.hpp>

namespace drover::detail::steps {

template <class... Parts>
[[noreturn]] void fail_capture(const Parts&... why) {
  fail("this training step cannot be a CUDA graph: ", why..., ". Or set .graph = false");
}

/// The operators that one call of a loss function asked for. A graph replays their kernels and none
/// of the code between them, so this finds what a replay would get wrong without any error.
class loss_trace {
 public:
  /// Calls `loss`, and watches this thread meanwhile.
  template <class Loss>
  at::Tensor record(Loss loss) {
    process_wide<interception>();
    const c10::impl::IncludeDispatchKeyGuard intercepted(key);
    const auto stop =
        c10::make_scope_exit([outer = std::exchange(recording(), this)] { recording() = outer; });
    at::Tensor result = loss();
    calls_.push_back({"its result", {}});
    calls_.back().arguments = describe({result}, false);
    finished_ = true;
    return result;
  }

  /// The operator that threw, if `record` did.
  [[nodiscard]] std::string place() const {
    return finished_ || calls_.empty() ? "its backward pass" : calls_.back().name;
  }

  /// Throws `error` unless it kept to the GPU, and trains only these `parameters`.
  void require_confined(const std::vector<at::Tensor>& parameters) const {
    if (!on_host_.empty()) {
      fail_capture(on_host_,
                   " uses a tensor on the CPU, which a replay would not see change. Make ",
                   "it on the GPU, before the loop");
    }
    for (const auto& [weight, user] : weights_) {
      if (std::ranges::count(parameters, weight, &at::Tensor::unsafeGetTensorImpl) != 0) continue;
      fail_capture(user,
                   " uses a tensor that needs a gradient and is not in the optimiser. Add it ",
                   "there, or freeze it");
    }
  }

  /// Throws `error` if any tensor that it made is still alive.
  void require_nothing_kept() const {
    for (const auto& [address, each] : memories_) {
      if (each.maker.empty() || each.storage.expired()) continue;
      fail_capture("the loss keeps a result of ", each.maker, ", which a replay would not store ",
                   "again. Use copy_ or add_ on a tensor that is made before the loop");
    }
  }

  /// Whether each tensor that it took from outside is still where it was. Call `forget_results`
  /// first.
  [[nodiscard]] bool is_current() const {
    const auto in_place = [](const auto& entry) {
      const auto alive = entry.second.storage.lock();
      return alive && alive->data() == entry.second.address;
    };
    return std::ranges::all_of(memories_, in_place) &&
           std::ranges::none_of(views_, &weak_tensor::expired);
  }

  /// The first operator that one trace has and the other lacks, or gave other arguments. Empty if
  /// there is none.
  [[nodiscard]] std::string difference(const loss_trace& other) const {
    const auto [mine, theirs] = std::ranges::mismatch(calls_, other.calls_);
    if (mine != calls_.end()) return mine->name;
    return theirs != other.calls_.end() ? theirs->name : "";
  }

  /// Once its results are gone, keeps what `is_current` and `difference` need.
  void forget_results() {
    std::erase_if(memories_, [](const auto& entry) { return !entry.second.maker.empty(); });
    std::erase_if(views_, std::mem_fn(&weak_tensor::expired));
  }

 private:
  using weak_tensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  struct call {
    std::string name;
    std::string arguments;
    bool operator==(const call&) const = default;
  };

  struct memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // which also keeps its address from reuse
    const void* address;
    std::string maker;  // empty for one from outside
    std::size_t number;
  };

  /// The dispatcher keeps this key, which comes before autograd and autocast, for other libraries.
  /// `RecordFunction` would not do, since its layout depends on NDEBUG.
  static constexpr c10::DispatchKey key = c10::DispatchKey::DeferredInit;

  struct DROVER_VISIBLE interception {
    interception() { library.fallback(torch::CppFunction::makeFromBoxedFunction<intercept>()); }
    torch::Library library{torch::Library::IMPL, "_", key, __FILE__, __LINE__};
  };

  DROVER_VISIBLE static loss_trace*& recording() noexcept {
    thread_local loss_trace* trace = nullptr;
    return trace;
  }

  /// Calls between operators are not seen.
  static void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard inside(key);
    loss_trace* const self = recording();
    if (self == nullptr) return op.callBoxed(stack);  // on a thread that took over our settings
    self->calls_.push_back({op.schema().name(), {}});
    self->calls_.back().arguments =
        self->describe(torch::jit::last(*stack, op.schema().arguments().size()), false);
    op.callBoxed(stack);
    self->describe(torch::jit::last(*stack, op.schema().returns().size()), true);
  }

  std::string describe(c10::ArrayRef<c10::IValue> values, bool are_results) {
    std::ostringstream text;
    for (const c10::IValue& each : values) note(each, are_results, text);
    return std::move(text).str();
  }

  void note(const c10::IValue& value, bool is_result, std::ostream& text) {
    if (value.isList()) {
      for (const c10::IValue& each : value.toListRef()) note(each, is_result, text);
    } else if (!value.isTensor()) {
      text << value;
    } else if (const at::Tensor& tensor = value.toTensor();
               tensor.defined() && tensor.numel() != 0) {
      note(tensor, is_result, text);
    }
    text << ',';
  }

  void note(const at::Tensor& tensor, bool is_result, std::ostream& text) {
    const std::string& name = calls_.back().name;
    if (tensor.is_cpu() && on_host_.empty()) on_host_ = name;
    if (tensor.requires_grad() && tensor.is_leaf())
      weights_.emplace(tensor.unsafeGetTensorImpl(), name);
    if (!tensor.has_storage()) return;
    const c10::Storage& storage = tensor.storage();
    const auto [found, is_new] = memories_.try_emplace(
        storage.unsafeGetStorageImpl(), memory{storage.getWeakStorageImpl(), storage.data(),
                                               is_result ? name : "", memories_.size()});
    text << found->second.number << '+' << tensor.storage_offset() << tensor.sizes();
    if (!found->second.maker.empty()) return;
    text << found->first;
    views_.emplace_back(tensor.getIntrusivePtr());
  }

  std::vector<call> calls_;
  std::map<const void*, memory> memories_;
  std::vector<weak_tensor> views_;                   // of the memories from outside
  std::map<c10::TensorImpl*, std::string> weights_;  // with the first operator to use each
  std::string on_host_;                              // the first operator that left the GPU
  bool finished_ = false;
};

}  // namespace drover::detail::steps
