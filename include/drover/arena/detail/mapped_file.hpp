#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/layout.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/file_error.hpp>

namespace drover::detail {

/// Views the tensors of a file where they lie. They share one segment, so one descriptor.
class mapped_file {
 public:
  /// `file` must outlive this object, though not the views.
  explicit mapped_file(const tensor_file& file)
      : file_(&file), home_(std::make_shared<segment>(file.duplicate(), file.size())) {}

  /// Throws `file_error` if the stored bytes are not usable as they are.
  [[nodiscard]] shared_tensor view(const stored_tensor& tensor) const {
    return about_file("map", file_->path(), [&] {
      std::shared_ptr<block> storage;
      if (tensor.bytes > 0) {
        storage = std::make_shared<block>(home_, tensor.offset, tensor.bytes, nullptr);
        storage->freeze();
        require_viewable(tensor, {storage->data(), tensor.bytes});
      }
      return tensor_access::make<shared_tensor>(std::move(storage), layout_of(tensor));
    });
  }

 private:
  static void require_viewable(const stored_tensor& tensor, std::span<const std::byte> bytes) {
    const auto refuse = [&](std::string_view trouble) {
      fail(excerpt(tensor.name), ' ', trouble,
           ", so it cannot be viewed in place. Use load(), or load and save it once");
    };
    if (tensor.big_endian) refuse("is big-endian");
    if (tensor.offset % size_of(tensor.type) != 0) refuse("is not aligned in the file");
    if (tensor.type == dtype::boolean && std::ranges::max(bytes) > std::byte{1}) {
      refuse("has bools that are neither 0 nor 1");
    }
  }

  static layout layout_of(const stored_tensor& tensor) {
    if (!tensor.fortran_order) return dense_layout(tensor.type, tensor.sizes);
    layout reversed = dense_layout(tensor.type, {tensor.sizes.rbegin(), tensor.sizes.rend()});
    std::ranges::reverse(reversed.sizes);
    std::ranges::reverse(reversed.strides);
    return reversed;
  }

  const tensor_file* file_;
  std::shared_ptr<segment> home_;
};

}  // namespace drover::detail
