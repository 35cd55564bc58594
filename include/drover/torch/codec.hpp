#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/arena/shared_tensor.hpp>
#include <drover/io/shape.hpp>
#include <drover/pool/codec.hpp>
#include <drover/torch/detail/linkage.hpp>
#include <drover/torch/tensor.hpp>

namespace drover {
namespace detail {

/// A `torch::Tensor` between processes, with its bytes in `small` or in `large`. A sweep's folder
/// holds a returned tensor under these fields' names, so they must never change.
struct packed_tensor {
  c10::ScalarType type = c10::ScalarType::Undefined;
  shape sizes;
  std::vector<std::uint8_t> small;
  std::optional<shared_tensor> large;
};

/// While one lives, this thread's tensors are not packed by value. Each stands for an entry of a
/// checkpoint's table: it has no type, and its one size is the entry's index. So a checkpoint
/// reaches tensors in any container, and knows which of them are the same.
class DROVER_VISIBLE tensor_references {
 public:
  using writer = std::function<std::int64_t(const torch::Tensor&)>;
  using reader = std::function<torch::Tensor(const packed_tensor&)>;

  explicit tensor_references(writer write, reader read = {})
      : index_of(std::move(write)),
        unpack(std::move(read)),
        outer_(std::exchange(active(), this)) {}
  tensor_references(const tensor_references&) = delete;
  tensor_references& operator=(const tensor_references&) = delete;
  ~tensor_references() { active() = outer_; }

  static const tensor_references*& active() noexcept {
    thread_local const tensor_references* innermost = nullptr;
    return innermost;
  }

  writer index_of;
  reader unpack;

 private:
  const tensor_references* outer_;
};

DROVER_TORCH_RUNTIME torch::Tensor unpack_by_value(const packed_tensor& packed);

}  // namespace detail

/// A `torch::Tensor` crosses by value. The receiver gets the view's own elements as a contiguous,
/// writable CPU tensor with no gradient history.
template <>
struct codec<torch::Tensor> {
  /// @private For the pool and for checkpoints.
  DROVER_TORCH_RUNTIME static detail::packed_tensor encode(const torch::Tensor& tensor);

  /// @private Likewise.
  DROVER_TORCH_RUNTIME static torch::Tensor decode(const detail::packed_tensor& packed);

 private:
  /// Larger tensors go through shared memory, which spares the supervisor from carrying them.
  static constexpr std::size_t most_in_message = std::size_t{64} << 10U;
};

}  // namespace drover

#ifndef DROVER_SEPARATE_TORCH
#include <drover/torch/impl/codec.ipp>
#endif
