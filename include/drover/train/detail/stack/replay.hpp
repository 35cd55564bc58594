#pragma once

// Makes a script's calls on tensors whose first dimension counts the members. LibTorch's vmap does
// nearly all of that, and keeps the members apart whatever the calls are.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ExpandUtils.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/PlumbingHelper.h>

#include <drover/train/detail/stack/script.hpp>

namespace drover::detail::stacks {

/// A view of one number for each member that broadcasts over `stacked`.
inline Tensor along_members(const Tensor& numbers, const Tensor& stacked) {
  c10::DimVector sizes(static_cast<std::size_t>(stacked.dim()), 1);
  sizes.front() = -1;
  return numbers.view(sizes);
}

/// With each member's elements in the order that they were recorded in, so that the same views
/// can be taken.
inline Tensor laid_out(const Tensor& stacked, const record::outline& form) {
  TORCH_CHECK(stacked.sizes().slice(1) == c10::IntArrayRef(form.sizes),
              "the shape of a result has changed");
  std::vector<std::int64_t> strides = at::infer_dense_strides(form.sizes, form.strides);
  bool same = true;
  for (std::size_t d = 0; d != strides.size(); ++d)
    same = same && (form.sizes[d] == 1 || stacked.strides()[d + 1] == strides[d]);
  if (same) return stacked;
  strides.insert(strides.begin(), c10::multiply_integers(form.sizes));
  return at::empty_strided(stacked.sizes(), strides, stacked.options()).copy_(stacked);
}

class replay {
 public:
  /// `lifted` is [members, numbers], and `noise` is two int32 for each member. `first` has the
  /// first member's numbers: those that are shared, and then those that are lifted.
  replay(const script& calls, Tensor lifted, std::span<const c10::IValue> first, Tensor noise)
      : script_(&calls),
        lifted_(std::move(lifted)),
        shared_(first.first(calls.shared.size())),
        own_(first.subspan(calls.shared.size())),
        noise_(std::move(noise)) {}

  /// `values` are those from outside. `place` follows the operators.
  Tensor run(std::vector<Tensor> values, const c10::FunctionSchema*& place) {
    for (std::size_t i = 0; i != values.size(); ++i) {
      if (!script_->written[i]) values[i] = laid_out(values[i], script_->outside[i]);
    }
    values.resize(script_->last_use.size());
    std::size_t number = 0;
    for (std::size_t c = 0; c != script_->calls.size(); ++c) {
      const scripted_call& call = script_->calls[c];
      place = &call.op.schema();
      auto read = call.reads.begin();
      stack_ = record::with_tensors(call.arguments, [&](const Tensor&) { return values[*read++]; });
      for (; number != shared_.size() && script_->shared[number].call == c; ++number) {
        stack_[script_->shared[number].position] = shared_[number];
      }
      record::with_settings(call.keys, call.gradients, call.autocast, [&] { make(call); });
      std::size_t index = 0;
      record::for_each_tensor(stack_, [&](const Tensor& result) {
        const auto& fresh = call.fresh.at(index);
        values[call.writes[index++]] =
            fresh ? laid_out(as_its_own(result, call, values).to(fresh->type), *fresh) : result;
      });
      for (const std::size_t id : call.reads) {
        if (script_->last_use[id] == c) values[id].reset();
      }
    }
    stack_.clear();
    place = nullptr;
    return values[script_->returned];
  }

 private:
  [[nodiscard]] std::int64_t members() const { return noise_.size(0); }
  [[nodiscard]] Tensor tensor(std::size_t position) const {
    return stack_[position].toOptional<Tensor>().value_or(Tensor());
  }

  /// A stack's tensors are dense, so a call that copied for one member may only take a view here.
  [[nodiscard]] Tensor as_its_own(const Tensor& result, const scripted_call& call,
                                  const std::vector<Tensor>& values) const {
    const auto shares = [&](std::size_t id) { return values[id].is_alias_of(result); };
    return script_->writes_in_place && std::ranges::any_of(call.reads, shares) ? result.clone()
                                                                               : result;
  }

  void make(const scripted_call& call) {
    const Tensor own =
        call.lifted ? lifted_.select(1, static_cast<std::int64_t>(*call.lifted)) : Tensor();
    if (call.way == rule::dropout && call.draws) {
      const Tensor scales = dropout_scales(tensor(0), own);
      stack_ = {call.op.schema().is_mutable() ? tensor(0).mul_(scales) : tensor(0) * scales};
    } else if (call.way == rule::arithmetic) {
      stack_[1] = along_members(own, tensor(0));
      c10::Dispatcher::singleton()
          .findSchemaOrThrow(call.op.schema().name().c_str(), "Tensor")
          .callBoxed(stack_);
    } else if (call.way == rule::recurrent) {
      recur(call, own);
    } else if (call.way == rule::embedding && members() > 1) {
      look_up(call);
    } else if (call.way == rule::attention && !stack_[7].toBool()) {
      attend(own);
    } else if (call.way == rule::cross_entropy && !tensor(1).is_floating_point() &&
               tensor(0).dim() > 2) {
      cross_entropy(call);
    } else {
      if (call.way == rule::attention) {
        TORCH_CHECK(members() == 1, "its attention has groups of queries");
        stack_[4] = own_[*call.lifted];
      }
      members() == 1 ? for_one(call) : under_vmap(call);
    }
  }

  void for_one(const scripted_call& call) {
    stack_ = record::with_tensors(stack_, [](const Tensor& each) { return each.squeeze(0); });
    call.way == rule::recurrent ? recurrent::run_on_libtorch(call.op, stack_)
                                : call.op.callBoxed(stack_);
    stack_ = record::with_tensors(stack_, [](const Tensor& each) { return each.unsqueeze(0); });
  }

  void under_vmap(const scripted_call& call) {
    namespace functorch = at::functorch;
    const std::int64_t level = functorch::initAndPushDynamicLayer(
        functorch::TransformType::Vmap, members(), functorch::RandomnessType::Error);
    {
      const auto leave =
          c10::make_scope_exit([] { functorch::popDynamicLayerAndDeleteMetadata(); });
      stack_ = record::with_tensors(
          stack_, [&](const Tensor& each) { return functorch::addBatchDim(each, 0, level); });
      call.op.callBoxed(stack_);
    }
    stack_ = record::with_tensors(stack_, [&](const Tensor& each) {
      const auto [values, dim] = functorch::unwrapTensorAtLevel(each, level);
      if (dim) return *dim == 0 ? values : values.movedim(*dim, 0);
      c10::DimVector sizes(values.sizes());
      sizes.insert(sizes.begin(), members());
      return values.expand(sizes).contiguous();
    });
  }

  /// What dropout multiplies by. An element's fate is a hash of its place, of the count of masks so
  /// far and of its member's noise, so no member's masks depend on the others.
  Tensor dropout_scales(const Tensor& like, const Tensor& rates) {
    const auto salt = static_cast<std::int32_t>(++masks_ * 0x9e3779b9U);
    Tensor bits = at::arange(like.numel() / members(), noise_.options()) + noise_.narrow(1, 0, 1);
    bits =
        (bits ^ bits.bitwise_right_shift(16)).mul_(0x21f0aaad).add_(noise_.narrow(1, 1, 1) + salt);
    bits = (bits ^ bits.bitwise_right_shift(15)).mul_(0x735a2d97);
    bits = (bits ^ bits.bitwise_right_shift(15)).mul_(0x21f0aaad);
    const Tensor kept = bits >= (rates.unsqueeze(1) - 0.5) * 0x1p32;
    return (kept / (1 - rates.unsqueeze(1)).clamp_min(1e-30))
        .view(like.sizes())
        .to(like.scalar_type());
  }

  void recur(const scripted_call& call, const Tensor& rates) {
    const auto drop = [&](const Tensor& rows) { return rows * dropout_scales(rows, rates); };
    if (recurrent::run_on_kernel(*record::cell_of(call.op), stack_, true, true,
                                 call.draws ? recurrent::own_dropout(drop) : nullptr))
      return;
    TORCH_CHECK(members() == 1, "its recurrent layer is not one for drover's kernel");
    stack_[recurrent::argument::dropout] = own_[*call.lifted];
    for_one(call);
  }

  /// vmap joins the tables. So an index that is out of range would reach the next member's, and
  /// only the first would have a row for padding.
  void look_up(const scripted_call& call) {
    const Tensor indices = tensor(1);
    const std::int64_t count = tensor(0).size(1);
    const std::int64_t padding = std::exchange(stack_[2], -1).toInt();
    stack_[1] = indices.masked_fill((indices < 0) | (indices >= count), count * members());
    under_vmap(call);
    if (padding >= 0)
      stack_ = {at::where((indices == padding).unsqueeze(-1), tensor(0).detach(), tensor(0))};
  }

  void attend(const Tensor& rates) {
    const Tensor query = tensor(0);
    const double scale = stack_[6].toOptional<double>().value_or(1 / std::sqrt(query.size(-1)));
    Tensor scores = query.matmul(tensor(1).mT()) * scale;
    Tensor mask = stack_[5].toBool() ? at::ones({1, scores.size(-2), scores.size(-1)},
                                                query.options().dtype(at::kBool))
                                           .tril_()
                                     : tensor(3);
    while (mask.defined() && mask.dim() < scores.dim()) mask = mask.unsqueeze(1);
    if (mask.defined())
      scores = mask.is_floating_point()
                   ? scores + mask
                   : scores.masked_fill(~mask, -std::numeric_limits<double>::infinity());
    Tensor weights = at::_safe_softmax(scores, -1);
    if (stack_[4].toDouble() > 0) weights = weights * dropout_scales(weights, rates);
    stack_ = {weights.matmul(tensor(2))};
  }

  /// vmap would loop over the members.
  void cross_entropy(const scripted_call& call) {
    if (tensor(2).defined()) return members() == 1 ? for_one(call) : under_vmap(call);
    const Tensor labels = tensor(1);
    const std::int64_t reduction = stack_[3].toInt();
    const std::int64_t ignored = stack_[4].toInt();
    Tensor losses = at::cross_entropy_loss(tensor(0).flatten(0, 1), labels.flatten(0, 1), {},
                                           at::Reduction::None, ignored, stack_[5].toDouble())
                        .view_as(labels);
    if (reduction != at::Reduction::None) losses = losses.flatten(1).sum(1);
    stack_ = {reduction == at::Reduction::Mean ? losses / labels.ne(ignored).flatten(1).sum(1)
                                               : losses};
  }

  const script* script_;
  Tensor lifted_;
  std::span<const c10::IValue> shared_;
  std::span<const c10::IValue> own_;
  Tensor noise_;
  torch::jit::Stack stack_;  // the call in hand
  std::uint32_t masks_ = 0;
};

}  // namespace drover::detail::stacks
