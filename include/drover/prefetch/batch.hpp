#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <drover/arena/detail/layout.hpp>
#include <drover/arena/tensor_interface.hpp>

namespace drover {

/// One field of a batch, in host memory. It is a private copy, so it may be written to, and it
/// stays valid while any copy or view of it lives, even after its queue is gone.
class batch_tensor
    : public detail::tensor_interface<batch_tensor, std::byte, detail::ownership::owns> {
 public:
  batch_tensor() = default;

 private:
  friend tensor_interface;
  friend detail::tensor_access;

  batch_tensor(std::shared_ptr<const void> owner, std::byte* storage, detail::layout layout)
      : tensor_interface(std::move(layout)), owner_(std::move(owner)), storage_(storage) {}

  [[nodiscard]] std::byte* storage() const noexcept { return storage_; }

  std::shared_ptr<const void> owner_;
  std::byte* storage_ = nullptr;
};

namespace detail {
struct batch_access;
}

/// One tensor for each field of the source, samples first: `auto [inputs, targets] = batch`.
template <std::size_t Fields, class Tensor = batch_tensor>
class batch {
 public:
  /// The number of samples. The last batch of an epoch may have fewer than the others.
  [[nodiscard]] std::int64_t size() const noexcept { return std::ssize(*samples_); }

  /// Which of the source's samples these are.
  [[nodiscard]] std::span<const std::int64_t> samples() const& noexcept { return *samples_; }
  void samples() const&& = delete;  // The span would outlive its memory: name the batch first.

  /// One field's tensor. Throws `std::out_of_range` unless `field` is less than `Fields`.
  [[nodiscard]] const Tensor& operator[](std::size_t field) const { return fields_.at(field); }

  /// Field `I`, as structured bindings ask for it.
  template <std::size_t I>
  [[nodiscard]] Tensor& get() & noexcept {
    return std::get<I>(fields_);
  }
  /// Field `I` of a const batch.
  template <std::size_t I>
  [[nodiscard]] const Tensor& get() const& noexcept {
    return std::get<I>(fields_);
  }
  /// Field `I`, moved out of a temporary batch.
  template <std::size_t I>
  [[nodiscard]] Tensor get() && {
    return std::get<I>(std::move(fields_));
  }

 private:
  friend detail::batch_access;

  batch(std::array<Tensor, Fields> fields, std::shared_ptr<const std::vector<std::int64_t>> samples)
      : fields_(std::move(fields)), samples_(std::move(samples)) {}

  std::array<Tensor, Fields> fields_;
  std::shared_ptr<const std::vector<std::int64_t>> samples_;
};

struct detail::batch_access {
  template <std::size_t Fields, class Tensor>
  static batch<Fields, Tensor> make(std::vector<Tensor> listed,
                                    std::shared_ptr<const std::vector<std::int64_t>> samples) {
    std::array<Tensor, Fields> fields;
    std::ranges::move(listed, fields.begin());
    return {std::move(fields), std::move(samples)};
  }
};

}  // namespace drover

// NOLINTBEGIN(bugprone-std-namespace-modification): structured bindings ask for these
template <std::size_t Fields, class Tensor>
struct std::tuple_size<drover::batch<Fields, Tensor>>
    : std::integral_constant<std::size_t, Fields> {};

template <std::size_t I, std::size_t Fields, class Tensor>
struct std::tuple_element<I, drover::batch<Fields, Tensor>> {
  using type = Tensor;
};
// NOLINTEND(bugprone-std-namespace-modification)
