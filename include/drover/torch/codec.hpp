#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/arena/arena.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/codec.hpp>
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

inline torch::Tensor unpack_by_value(const packed_tensor& packed) {
  if (packed.type == c10::ScalarType::Undefined) return {};
  const auto bytes = packed.large ? packed.large->values<std::uint8_t>() : std::span(packed.small);
  torch::Tensor tensor = torch::empty(packed.sizes, packed.type);
  if (bytes.size() != tensor.nbytes()) {
    fail("a tensor of ", tensor.nbytes(), " bytes arrived with ", bytes.size());
  }
  if (!bytes.empty()) std::memcpy(tensor.mutable_data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

}  // namespace detail

/// A `torch::Tensor` crosses by value. The receiver gets the view's own elements as a contiguous,
/// writable CPU tensor with no gradient history.
template <>
struct codec<torch::Tensor> {
  /// @private For the pool and for checkpoints.
  static detail::packed_tensor encode(const torch::Tensor& tensor) {
    detail::packed_tensor packed;
    if (!tensor.defined()) return packed;
    if (const auto* table = detail::tensor_references::active(); table && table->index_of) {
      packed.sizes = {table->index_of(tensor)};
      return packed;
    }
    detail::require_plain(tensor);
    packed.type = tensor.scalar_type();
    packed.sizes = tensor.sizes().vec();
    if (tensor.nbytes() <= most_in_message) {
      packed.small.resize(tensor.nbytes());
      detail::copy_to_host(tensor, packed.small.data());
    } else {
      const writable_tensor bytes =
          arena().allocate<std::uint8_t>({static_cast<std::int64_t>(tensor.nbytes())});
      detail::copy_to_host(tensor, bytes.data());
      packed.large = bytes.freeze();
    }
    return packed;
  }

  /// @private Likewise.
  static torch::Tensor decode(const detail::packed_tensor& packed) {
    const auto* const table = detail::tensor_references::active();
    return table && table->unpack ? table->unpack(packed) : detail::unpack_by_value(packed);
  }

 private:
  /// Larger tensors go through shared memory, which spares the supervisor from carrying them.
  static constexpr std::size_t most_in_message = std::size_t{64} << 10U;
};

}  // namespace drover
