#pragma once

// Finds out whether a call can be put off, and what it would return.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/os/text.hpp>
#include <drover/train/detail/record/pending_calls.hpp>

namespace drover::detail::record {

/// What a program or a stack can make of an operator.
enum class treatment : std::uint8_t {
  unknown,
  known,
  layer,       ///< it is worth putting off even if it takes nothing that learns
  embedding,   ///< a layer whose indices may be out of range
  batch_norm,  ///< its schema does not say that it writes to its statistics
  set_data,    ///< `Tensor::set_data` calls it before it changes its first argument
  shape_only,  ///< it reads none of its argument's elements
};

/// An exported model asks for sizes by these.
inline bool is_query(const c10::FunctionSchema& schema) {
  return schema.name().starts_with("aten::sym_");
}

inline bool writes_to(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                      treatment how, std::size_t i) {
  constexpr std::size_t training = 5;
  const c10::Argument& formal = schema.arguments()[i];
  if (how == treatment::batch_norm)
    return formal.name().starts_with("running_") && arguments[training].toBool();
  return (how == treatment::set_data && i == 0) ||
         (formal.alias_info() != nullptr && formal.alias_info()->isWrite());
}

/// Whether all the indices from dimension `d` on are below `count`.
template <class Index>
bool are_within(const Tensor& indices, std::int64_t count, const Index* first, std::int64_t d = 0) {
  if (d == indices.dim()) return *first >= 0 && *first < count;
  const std::int64_t stride = indices.stride(d);
  const bool last = d + 1 == indices.dim();
  for (std::int64_t left = indices.size(d); left != 0; --left, first += stride) {
    if (last ? *first < 0 || *first >= count : !are_within(indices, count, first, d + 1))
      return false;
  }
  return true;
}

/// For an embedding, which must throw at its call: the loss may catch that, or go on to keep a
/// state.
inline bool has_bad_index(c10::ArrayRef<c10::IValue> arguments) {
  const Tensor& indices = arguments[1].toTensor();
  const std::int64_t count = arguments[0].toTensor().size(0);
  if (placeholder::in(indices) != nullptr) return false;
  return indices.scalar_type() == at::kLong
             ? !are_within(indices, count, indices.const_data_ptr<std::int64_t>())
             : !are_within(indices, count, indices.const_data_ptr<std::int32_t>());
}

/// Empty if there is none. The calls of a `stack` are for that device, and may write to a buffer.
inline std::string obstacle_to(const c10::FunctionSchema& schema,
                               c10::ArrayRef<c10::IValue> arguments, treatment how,
                               std::optional<at::Device> stack) {
  if (how == treatment::unknown || how == treatment::set_data)
    return concat("it calls ", schema.name());
  if ((!stack && at::autocast::is_autocast_enabled(at::kCPU)) || c10::InferenceMode::is_enabled()) {
    return "it runs under autocast or inference mode";
  }
  bool plain = true;
  for_each_tensor(arguments, [&](const Tensor& each) {
    plain = plain && each.device() == stack.value_or(at::kCPU) && each.layout() == at::kStrided &&
            !each.is_nested() && each.numel() > 0 && !each.is_neg() && !each._is_zerotensor();
  });
  if (!plain)
    return concat(schema.name(), " takes a tensor that is empty, sparse or not on the ",
                  stack && stack->is_cuda() ? "GPU" : "CPU");
  for (std::size_t i = 0; !stack && i != arguments.size(); ++i) {
    if (!writes_to(schema, arguments, treatment::known, i)) continue;
    if (i != 0 || !arguments[i].isTensor() || placeholder::in(arguments[i].toTensor()) == nullptr) {
      return concat(schema.name(), " writes into a tensor that is not from a layer or a weight");
    }
  }
  return {};
}

inline Tensor zeros_for(const Tensor& like) {
  const std::size_t bytes =
      at::detail::computeStorageNbytes(like.sizes(), like.strides(), like.itemsize(),
                                       static_cast<std::size_t>(like.storage_offset()));
  Tensor zeros = at::empty({0}, like.options());
  zeros.set_(
      at::zeros({static_cast<std::int64_t>(bytes)}, like.options().dtype(at::kByte)).storage(),
      like.storage_offset(), like.sizes(), like.strides());
  if (like.requires_grad()) torch::autograd::impl::set_gradient_edge(zeros, {new_relay(zeros), 0});
  return zeros;
}

/// Runs a call on zeros, so that LibTorch checks its arguments and tells its results' shapes. It
/// changes no buffer and draws no random number. Nothing if it failed, or a result is empty, as one
/// whose shape depends on the data would be.
inline std::optional<call_node> probe(const c10::OperatorHandle& op,
                                      c10::ArrayRef<c10::IValue> arguments, treatment how) try {
  const auto restore =
      c10::make_scope_exit([before = std::exchange(recurrent::deferred_calls(), {})] {
        recurrent::deferred_calls() = before;
      });
  std::vector<Tensor> given;
  torch::jit::Stack stack = with_tensors(arguments, [&](const Tensor& each) {
    if (placeholder::in(each) != nullptr) return given.emplace_back(zeros_for(each));
    const bool may_write =
        how == treatment::batch_norm ? !each.requires_grad() : op.schema().is_mutable();
    return given.emplace_back(may_write ? each.clone() : each);
  });
  call_node node;
  const c10::FunctionSchema& schema = op.schema();
  if (const auto train = schema.argumentIndexWithName("train");
      train && stack[static_cast<std::size_t>(*train)].toBool()) {
    c10::IValue& chance = stack[static_cast<std::size_t>(*train - 1)];
    node.draws = chance.toDouble() > 0 && chance.toDouble() < 1;
    if (node.draws) chance = 1.0;
  }
  invoke(op, cell_of(op), stack);  // LibTorch's own recurrent layers need far more memory
  bool full = true;
  for_each_tensor(stack, [&](const Tensor& each) { full = full && each.numel() > 0; });
  if (!full || !node.describe(stack, given)) return std::nullopt;
  return node;
} catch (const std::exception&) {
  return std::nullopt;  // the real call will say what is wrong
}

}  // namespace drover::detail::record
