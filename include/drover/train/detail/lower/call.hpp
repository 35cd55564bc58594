#pragma once

// One of the pending calls, as the code that lowers its operator sees it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <drover/train/detail/lower/arithmetic.hpp>
#include <drover/train/detail/record/pending_calls.hpp>

namespace drover::detail::lower {

/// Where the values of arguments come from. Numbers go by their places among all the arguments.
class sources {
 public:
  virtual value of_tensor(const Tensor& given) = 0;
  /// It is read again at each step.
  virtual value of_number(std::size_t argument) = 0;
  /// The program holds only while this number stays as it is.
  virtual void fix_number(std::size_t argument) = 0;
  /// For `dropout_mask`: this call's keys, and a count from which `elements` more are free.
  virtual numbers noise(std::int64_t elements, std::int64_t& start) = 0;

 protected:
  ~sources() = default;
};

/// Arguments go by the names that they have in the operator's schema.
class call {
 public:
  call(const record::pending_calls& all, const record::pending_call& one, tape& to, sources& from)
      : call_(&one), arguments_(all.arguments_of(one)), on_(&to), from_(&from) {}

  [[nodiscard]] tape& on() const noexcept { return *on_; }
  [[nodiscard]] sources& from() const noexcept { return *from_; }
  [[nodiscard]] const c10::OperatorHandle& op() const noexcept { return call_->op; }
  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments() const noexcept { return arguments_; }
  /// Those of its first result.
  [[nodiscard]] c10::IntArrayRef sizes() const { return call_->node->results.front().form.sizes; }

  /// Whether it has such an argument, and that is not none.
  [[nodiscard]] bool has(std::string_view name) const {
    const std::size_t i = index_of(name);
    return i != arguments_.size() && !arguments_[i].isNone() &&
           (!arguments_[i].isTensor() || arguments_[i].toTensor().defined());
  }

  [[nodiscard]] const c10::IValue& raw(std::string_view name) const {
    if (index_of(name) == arguments_.size()) unsupported();
    return arguments_[index_of(name)];
  }

  /// A tensor, or a number that may change from step to step.
  [[nodiscard]] value operator[](std::string_view name) const {
    if (raw(name).isTensor()) return read(raw(name).toTensor());
    return from_->of_number(call_->first_argument + index_of(name));
  }
  /// The first argument, whatever its name.
  [[nodiscard]] value self() const { return read(arguments_.front().toTensor()); }

  [[nodiscard]] std::vector<value> tensors_in(c10::ArrayRef<c10::IValue> some) const {
    std::vector<value> all;
    record::for_each_tensor(some, [&](const Tensor& each) { all.push_back(read(each)); });
    return all;
  }

  [[nodiscard]] double fixed(std::string_view name) const {
    const double number = raw(name).toScalar().toDouble();
    from_->fix_number(call_->first_argument + index_of(name));
    return number;
  }
  /// Whether a number is `mark`, which must be 0 or 1: the recorder tells those apart from others.
  [[nodiscard]] bool is(std::string_view name, int mark) const {
    return raw(name).toScalar().toDouble() == mark;
  }
  [[nodiscard]] bool flag(std::string_view name) const { return has(name) && raw(name).toBool(); }
  /// A whole number, or the only one of a list.
  [[nodiscard]] std::int64_t whole(std::string_view name) const { return wholes(name).at(0); }
  [[nodiscard]] std::vector<std::int64_t> wholes(std::string_view name) const {
    if (!has(name)) return {};
    return raw(name).isInt() ? std::vector{raw(name).toInt()} : raw(name).toIntVector();
  }

  [[noreturn]] void unsupported() const {
    refuse("it calls ", op().schema().name(), " in a way that is not supported");
  }

 private:
  [[nodiscard]] std::size_t index_of(std::string_view name) const {
    const auto& formals = op().schema().arguments();
    return static_cast<std::size_t>(std::ranges::find(formals, name, &c10::Argument::name) -
                                    formals.begin());
  }

  [[nodiscard]] value read(const Tensor& given) const {
    const value found = from_->of_tensor(given);
    return call_->gradients ? found : detached(found);
  }

  const record::pending_call* call_;
  c10::ArrayRef<c10::IValue> arguments_;
  tape* on_;
  sources* from_;
};

}  // namespace drover::detail::lower
