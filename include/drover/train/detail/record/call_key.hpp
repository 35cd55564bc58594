#pragma once

// A call as a list of numbers, which are the same for two calls that one replay can stand in for.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/autocast_mode.h>
#include <ATen/core/ivalue.h>

#include <drover/os/text.hpp>
#include <drover/train/detail/record/externals.hpp>

namespace drover::detail::record {

/// Whether an exponent may have a form of its own, as a square or a root does.
inline bool is_round(double number) {
  return std::abs(number) <= 4 && std::floor(2 * number) == 2 * number;
}

/// Whether an argument is a number that can change with no change to the results' shapes.
inline bool may_vary(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                     std::size_t i) {
  return arguments[i].isDouble() || (arguments[i].isInt() && schema.arguments()[i].type()->kind() ==
                                                                 c10::TypeKind::NumberType);
}

class call_key {
 public:
  /// A graph has all numbers and addresses built in. It adds to `externals` those that it meets.
  call_key(external_list& externals, bool for_graph)
      : externals_(&externals), for_graph_(for_graph) {}

  void set(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    start(&schema);
    numbers.push_back(
        std::bit_cast<std::int64_t>(c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr()));
    numbers.push_back(c10::GradMode::is_enabled() ? 1 : 0);
    if (for_graph_)
      numbers.push_back(static_cast<int>(at::autocast::get_autocast_dtype(at::kCUDA)));
    for (std::size_t i = 0; i != arguments.size(); ++i) {
      const c10::IValue& each = arguments[i];
      if (for_graph_ || !may_vary(schema, arguments, i)) {
        note(each);
        continue;
      }
      // Operators treat 0 and 1 apart, and refuse a probability beyond them.
      const double number = each.isInt() ? static_cast<double>(each.toInt()) : each.toDouble();
      add(each.isInt() ? varying_whole : varying_real,
          int{number >= 0} + int{number > 0} + int{number >= 1} + int{number > 1});
      if (schema.arguments()[i].name() == "exponent") numbers.push_back(is_round(number) ? 1 : 0);
    }
  }

  /// For the end of a sequence.
  void set(const Tensor& result) {
    start(nullptr);
    note(result);
  }

  /// Gives a real result the number that its placeholder would have.
  void follow(const Tensor& result) {
    // The weak pointer keeps any other tensor from getting its address.
    followed_.try_emplace(result.unsafeGetTensorImpl(), followed_.size(),
                          weak_tensor(result.getIntrusivePtr()));
  }
  void forget_followed() noexcept { followed_.clear(); }

  std::vector<std::int64_t> numbers;
  std::vector<const Tensor*> given;  ///< the call's tensors
  bool takes_changed = false;        ///< whether an external has changed since its first use

 private:
  using weak_tensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  enum mark : std::int8_t {
    none = -16,
    whole,
    real,
    varying_whole,
    varying_real,
    list,
    made,
    seen,
    fresh,
    other
  };

  void start(const c10::FunctionSchema* schema) {
    schema_ = schema;
    numbers.assign(1, std::bit_cast<std::int64_t>(schema));
    given.clear();
    takes_changed = false;
  }

  template <class Number>
  void add(mark kind, Number number) {
    numbers.push_back(kind);
    numbers.push_back(static_cast<std::int64_t>(number));
  }

  void note(const c10::IValue& value) {
    if (value.isTensor()) return note(value.toTensor());
    if (value.isNone()) return numbers.push_back(none);
    if (value.isList()) {
      add(list, value.toListRef().size());
      for (const c10::IValue& each : value.toListRef()) note(each);
    } else if (value.isInt() || value.isBool()) {
      add(whole, value.isInt() ? value.toInt() : int{value.toBool()});
    } else if (value.isDouble()) {
      add(real, std::bit_cast<std::int64_t>(value.toDouble()));
    } else {
      const std::string text =
          value.isGenerator() ? concat(value.internalToPointer()) : c10::str(value);
      add(other, text.size());
      numbers.insert(numbers.end(), text.begin(), text.end());
    }
  }

  void note(const Tensor& tensor) {
    if (!tensor.defined()) return numbers.push_back(none);
    given.push_back(&tensor);
    if (const placeholder* const stand_in = placeholder::in(tensor))
      return add(made, stand_in->number);
    if (const auto found = followed_.find(tensor.unsafeGetTensorImpl()); found != followed_.end()) {
      return add(made, found->second.first);
    }
    if (const std::size_t i = externals_->find(tensor); i != externals_->size()) {
      takes_changed = takes_changed || externals_->has_changed((*externals_)[i]);
      return add(seen, i);
    }
    externals_->add(tensor, schema_);
    add(fresh, tensor.key_set().raw_repr());
    numbers.push_back(static_cast<int>(tensor.scalar_type()));
    if (tensor.layout() != at::kStrided || tensor.is_nested()) return;
    numbers.push_back(tensor.requires_grad() ? tensor.storage_offset() : -1);
    numbers.push_back(tensor.dim());
    for (const std::int64_t size : tensor.sizes()) numbers.push_back(size);
    for (const std::int64_t stride : tensor.strides()) numbers.push_back(stride);
    if (for_graph_) numbers.push_back(std::bit_cast<std::int64_t>(tensor.const_data_ptr()));
  }

  external_list* externals_;
  bool for_graph_;
  const c10::FunctionSchema* schema_ = nullptr;
  std::map<const c10::TensorImpl*, std::pair<std::size_t, weak_tensor>> followed_;
};

}  // namespace drover::detail::record
