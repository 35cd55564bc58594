#pragma once

// What a loss function gets in place of a result that has not been computed.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <ATen/core/Tensor.h>
#include <c10/core/TensorImpl.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/variable.h>

#include <drover/os/linkage.hpp>

namespace drover::detail::record {

using at::Tensor;

/// The dispatcher keeps this key, which comes before autograd and autocast, for other libraries.
/// `RecordFunction` would not do, since its layout depends on NDEBUG.
inline constexpr c10::DispatchKey watching = c10::DispatchKey::DeferredInit;

/// A tensor, less its elements.
struct outline {
  explicit outline(const Tensor& of)
      : sizes(of.sizes()),
        strides(of.strides()),
        offset(of.storage_offset()),
        type(of.scalar_type()),
        device(of.device()),
        learns(of.grad_fn() != nullptr) {}

  c10::DimVector sizes;
  c10::DimVector strides;
  std::int64_t offset;
  at::ScalarType type;
  at::Device device;
  bool learns;
};

/// LibTorch changed its pointer to nodes from one kind to another.
using node_pointer = decltype(torch::autograd::Edge::function);

/// A node of autograd's graph that passes on the gradient of a tensor like `of`.
template <class Pointer = node_pointer>
Pointer new_relay(const Tensor& of) {
  Pointer relay;
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    relay = std::make_shared<torch::autograd::Identity>();
  } else {
    relay = c10::make_intrusive<torch::autograd::Identity>();
  }
  relay->add_input_metadata(of);
  return relay;
}

/// Has the pending calls run after all, which makes every placeholder real.
class DROVER_VISIBLE deferrer {
 public:
  virtual void give_up(const char* why) = 0;

 protected:
  ~deferrer() = default;
};

/// It answers for its shape and dtype. To reach its elements makes it a real tensor, with the
/// place in autograd's graph that it would have had. Until then a relay stands there, which
/// collects any hooks, and the edges of any `autograd::Function`.
class DROVER_VISIBLE placeholder final : public c10::TensorImpl {
 public:
  placeholder(const outline& form, deferrer& owner)
      : TensorImpl(c10::DispatchKeySet(
                       {c10::computeDispatchKey(form.type, at::kStrided, form.device), watching}),
                   c10::scalarTypeToTypeMeta(form.type), form.device),
        owner_(&owner) {
    set_sizes_and_strides(form.sizes, form.strides, form.offset);
  }

  /// Null for any other tensor, and for one that has become real.
  static placeholder* in(const Tensor& tensor) noexcept {
    c10::TensorImpl* const impl = tensor.unsafeGetTensorImpl();
    return impl->key_set().has(watching) ? static_cast<placeholder*>(impl) : nullptr;
  }

  /// `self` is a handle to this.
  void set_learns(const Tensor& self, bool learns) {
    if (!learns) {
      set_autograd_meta(nullptr);
    } else if (!learns_) {
      if (!relay_) relay_ = new_relay(self);
      torch::autograd::impl::set_gradient_edge(self, {relay_, 0});
    }
    learns_ = learns;
  }

  /// Whether the program has done anything to its place in autograd's graph.
  [[nodiscard]] bool is_touched() const {
    const auto* const meta = static_cast<torch::autograd::AutogradMeta*>(autograd_meta());
    if (!learns_) return meta != nullptr && meta->requires_grad();
    return meta == nullptr || meta->grad_fn_ != relay_ || relay_.use_count() > 2 ||
           has_hooks(*relay_);
  }

  static bool has_hooks(torch::autograd::Node& node) {
    return !node.tensor_pre_hooks().empty() || !node.pre_hooks().empty() ||
           !node.post_hooks().empty() || !node.retains_grad_hooks().empty();
  }

  /// Takes the place of the result that it stood for.
  void become(const Tensor& self, const Tensor& real) {
    namespace autograd = torch::autograd;
    const bool touched = is_touched();
    if (!touched) relay_ = nullptr;
    owner_ = nullptr;
    shallow_copy_from(real.getIntrusivePtr());
    set_version_counter(autograd::impl::version_counter(real));
    auto* const old = autograd::impl::get_autograd_meta(self);
    if (auto* const view = autograd::impl::get_view_autograd_meta(real);
        (!touched || (learns_ && old != nullptr && old->grad_fn_ == relay_)) && view != nullptr &&
        view->has_bw_view()) {
      auto meta = std::make_unique<autograd::DifferentiableViewMeta>(
          this, autograd::ViewInfo(view->get_backward_view().base_, nullptr, nullptr), std::nullopt,
          /*shared_view_info=*/false, view->get_creation_meta());
      if (touched) {
        meta->cpp_hooks_list_ = old->cpp_hooks_list_;
        meta->retains_grad_ = old->retains_grad_;
      }
      set_autograd_meta(std::move(meta));
    }
    if (real.grad_fn()) {
      autograd::impl::set_gradient_edge(self, autograd::impl::gradient_edge(real));
    } else if (auto* const meta = autograd::impl::get_autograd_meta(self);
               meta != nullptr && learns_) {
      meta->grad_fn_ = nullptr;  // only a later call, in place, makes it learn
    }
  }

  /// Once no pending call will write to it: lets its gradient pass through the relay, if it must.
  void connect(const Tensor& self) {
    if (!relay_ || !self.grad_fn()) return;
    const torch::autograd::Edge onward = torch::autograd::impl::gradient_edge(self);
    // A node that is another's input already would refuse the usual way.
    relay_.use_count() > 1 ? relay_->next_edges().push_back(onward) : relay_->add_next_edge(onward);
    torch::autograd::impl::set_gradient_edge(self, {std::move(relay_), 0});
  }

  [[nodiscard]] bool has_storage() const override {
    make_real();
    return TensorImpl::has_storage();
  }
  [[nodiscard]] const c10::Storage& storage() const override {
    make_real();
    return TensorImpl::storage();
  }
  void shallow_copy_from(const c10::intrusive_ptr<TensorImpl>& other) override {
    make_real();
    TensorImpl::shallow_copy_from(other);
  }
  [[nodiscard]] c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      const c10::VariableVersion& version, bool may_change) const override {
    return shallow_copy_and_detach(c10::VariableVersion(version), may_change);
  }
  /// `torch::zeros_like` and its kin call this on what the operator returns.
  [[nodiscard]] c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(
      c10::VariableVersion&& version, bool may_change) const override {
    if (owner_ != nullptr && std::exchange(awaits_copy, false) && !learns_) {
      return c10::intrusive_ptr<TensorImpl>::reclaim_copy(const_cast<placeholder*>(this));
    }
    make_real();
    return TensorImpl::shallow_copy_and_detach(std::move(version), may_change);
  }

  // For its owner, in one call of the loss function.
  std::size_t number = 0;  ///< among the placeholders
  std::size_t uses = 0;    ///< how often it is among the pending calls' arguments
  std::size_t last_writer = 0;
  mutable bool awaits_copy = false;  ///< whether it is new from a factory

 private:
  void make_real() const {
    if (owner_ != nullptr) owner_->give_up("it reaches into the memory of a result");
  }

  deferrer* owner_;
  node_pointer relay_;
  bool learns_ = false;
};

}  // namespace drover::detail::record
