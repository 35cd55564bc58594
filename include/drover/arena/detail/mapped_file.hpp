#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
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
#include <drover/os/file_location.hpp>
#include <drover/os/mapping.hpp>

namespace drover::detail {

/// Whether a new descriptor, which has the lowest free number, leaves half of those allowed.
inline bool can_spare(const unique_fd& fresh) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::cmp_less(fresh.get(), limit.rlim_cur / 2);
}

/// Views the tensors of a file where they lie. They share one segment. Failures throw `file_error`.
class mapped_file {
 public:
  /// `file` must outlive this object, though not the views.
  explicit mapped_file(const tensor_file& file) noexcept : file_(&file) {}

  /// Why the stored bytes are not usable as they are, such as "is big-endian"; or else empty.
  [[nodiscard]] std::string_view obstacle(const stored_tensor& tensor) {
    if (tensor.bytes == 0) return {};
    if (tensor.member && tensor.member->method != zip_member::stored) return "is compressed";
    if (tensor.big_endian) return "is big-endian";
    if (tensor.offset % size_of(tensor.type) != 0) return "is not aligned";
    if (tensor.type == dtype::boolean &&
        std::ranges::max(std::span(home()->data() + tensor.offset, tensor.bytes)) > std::byte{1}) {
      return "has bools that are neither 0 nor 1";
    }
    return {};
  }

  /// `tensor` has no obstacle.
  [[nodiscard]] shared_tensor view(const stored_tensor& tensor) {
    std::shared_ptr<block> storage;
    if (tensor.bytes > 0) {
      if (tensor.member) file_->check_crc(tensor);
      storage = std::make_shared<block>(home(), tensor.offset, tensor.bytes, nullptr);
      storage->freeze();
    }
    return tensor_access::make<shared_tensor>(std::move(storage), layout_of(tensor));
  }

 private:
  /// A descriptor reaches workers whatever becomes of the file's name, so it is held if it
  /// can be spared, or if the file has no name.
  const std::shared_ptr<segment>& home() {
    if (home_) return home_;
    unique_fd copy = file_->duplicate();
    mapping whole = about_file("map", file_->path(), [&] {
      return mapping(copy.get(), 0, file_->size(), access::read_only);
    });
    if (auto where = can_spare(copy) ? std::nullopt : locate(copy.get(), file_->path())) {
      home_ = std::make_shared<segment>(std::move(*where), file_->size(), std::move(whole));
    } else {
      home_ = std::make_shared<segment>(std::move(copy), std::move(whole));
    }
    return home_;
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
