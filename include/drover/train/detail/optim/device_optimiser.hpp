#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

namespace drover::detail {

/// For each of an optimiser's parameters, through all its groups.
using parameter_flags = std::vector<bool>;

inline parameter_flags with_gradients(const torch::optim::Optimizer& optimiser) {
  parameter_flags flags;
  for (const auto& group : optimiser.param_groups()) {
    for (const at::Tensor& each : group.params()) flags.push_back(each.grad().defined());
  }
  return flags;
}

/// What a captured graph cannot see change.
class frozen_values {
 public:
  void add(double number) { numbers_.push_back(number); }
  void add(const at::Tensor& tensor) {
    addresses_.push_back(tensor.const_data_ptr());
    numbers_.push_back(static_cast<double>(tensor.nbytes()));
    memories_.push_back(tensor.storage());
  }

  bool operator==(const frozen_values& other) const {
    return numbers_ == other.numbers_ && addresses_ == other.addresses_;
  }

 private:
  std::vector<double> numbers_;
  std::vector<const void*> addresses_;
  std::vector<c10::Storage> memories_;  // so that no other tensor gets one of the addresses
};

/// An optimiser whose step comes apart into work on the device, which a graph can replay, and
/// counting on the host.
class device_optimiser {
 public:
  /// Whether `launch` can take the present gradients, and would do the same at every later step.
  [[nodiscard]] virtual bool is_steady() = 0;
  /// The device's part of a step. It does nothing if `skip`, a number on the device, is 1.
  virtual void launch(const parameter_flags& stepped, const at::Tensor& skip) = 0;
  /// The host's part.
  virtual void count(const parameter_flags& stepped) = 0;
  /// Copies changed rates and counts to the device, and adds to `frozen` all else that a `launch`
  /// for these parameters depends on.
  virtual void refresh(const parameter_flags& stepped, frozen_values& frozen) = 0;
  /// Takes skipped steps off the host's counts, waiting for the device if there may have been any.
  virtual void settle() = 0;

 protected:
  ~device_optimiser() = default;
};

}  // namespace drover::detail
