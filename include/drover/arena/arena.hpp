#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <memory>
#include <string_view>
#include <utility>

#include <drover/arena/detail/heap.hpp>
#include <drover/arena/detail/mapped_file.hpp>
#include <drover/arena/detail/reserve.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_bundle.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/io/detail/read_elements.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>

namespace drover {

struct arena_options {
  /// The most that the arena's live tensors may occupy, in whole pages.
  std::size_t max_bytes = std::numeric_limits<std::size_t>::max();
};

namespace detail {
struct arena_access;
}

/// Makes tensors in shared memory, growing on demand. It works in any process, tasks included.
///
/// Copies of an arena share one account. Tensors may outlive it. Every member is thread-safe.
class arena {
 public:
  arena() : arena(arena_options{}) {}
  explicit arena(arena_options options) : account_(std::make_shared<account>()) {
    account_->limit = options.max_bytes;
  }

  /// A page-aligned tensor of zeros. Its pages are reserved here, so too little memory throws
  /// `out_of_memory` now and never raises a signal later.
  [[nodiscard]] writable_tensor allocate(dtype type, shape sizes) const {
    std::shared_ptr<detail::block::window> window;
    if (const std::size_t bytes = detail::dense_bytes(type, sizes); bytes > 0) {
      const auto target = grant(detail::round_up(bytes, detail::page_size()));
      detail::reserve(*target);
      window = target->open_window();
      window->pages().populate();
    }
    return detail::tensor_access::make<writable_tensor>(
        std::move(window), detail::dense_layout(type, std::move(sizes)));
  }

  template <element T>
  [[nodiscard]] writable_tensor allocate(shape sizes) const {
    return allocate(dtype_of<T>, std::move(sizes));
  }

  /// A contiguous, frozen copy of any tensor, vector or span.
  [[nodiscard]] shared_tensor copy(const tensor_ref& source) const {
    const writable_tensor target = allocate(source.dtype(), source.shape());
    detail::copy_dense(source, target.data());
    return target.freeze();
  }

  // Loading copies a .npy or safetensors file into frozen, contiguous tensors. Any other file, or
  // a damaged one, throws `file_error` before its tensors are allocated.

  /// The one tensor that the file holds.
  [[nodiscard]] shared_tensor load(const std::filesystem::path& path) const {
    const detail::tensor_file file(path);
    return read(file, file.only());
  }

  [[nodiscard]] shared_tensor load(const std::filesystem::path& path, std::string_view name) const {
    const detail::tensor_file file(path);
    return read(file, file.named(name));
  }

  [[nodiscard]] tensor_bundle load_all(const std::filesystem::path& path) const {
    const detail::tensor_file file(path);
    return bundle(file, [&](const detail::stored_tensor& stored) { return read(file, stored); });
  }

  // Mapping views a file where it lies, so it may be larger than RAM and counts against no cap.
  // Each call holds a descriptor while its tensors live. The file may then be deleted, or replaced
  // as drover's saves do it, but not rewritten in place. Throws `file_error` for data that is
  // big-endian or not aligned; Fortran order gives a strided view.
  // NOLINTBEGIN(readability-convert-member-functions-to-static): each stands in for a `load`

  [[nodiscard]] shared_tensor map(const std::filesystem::path& path) const {
    const detail::tensor_file file(path);
    return detail::mapped_file(file).view(file.only());
  }

  [[nodiscard]] shared_tensor map(const std::filesystem::path& path, std::string_view name) const {
    const detail::tensor_file file(path);
    return detail::mapped_file(file).view(file.named(name));
  }

  [[nodiscard]] tensor_bundle map_all(const std::filesystem::path& path) const {
    const detail::tensor_file file(path);
    const detail::mapped_file mapped(file);
    return bundle(file, [&](const detail::stored_tensor& stored) { return mapped.view(stored); });
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

  /// The bytes that this arena's live tensors occupy, in whole pages.
  [[nodiscard]] std::size_t used_bytes() const noexcept { return account_->used; }

 private:
  friend detail::arena_access;

  struct account {
    std::size_t limit = 0;
    std::atomic<std::size_t> used{0};
    /// Keeps the heap's segments open between one tensor and the next.
    std::shared_ptr<detail::block_source> source =
        detail::process_wide<detail::block_sources>().current();
  };

  [[nodiscard]] shared_tensor read(const detail::tensor_file& file,
                                   const detail::stored_tensor& stored) const {
    const writable_tensor target = allocate(stored.type, stored.sizes);
    detail::read_elements(file, stored, target.data());
    return target.freeze();
  }

  template <class Get>
  static tensor_bundle bundle(const detail::tensor_file& file, Get get) {
    tensor_bundle result{.tensors = {}, .metadata = file.metadata()};
    for (const auto& stored : file.all()) result.tensors.emplace(stored.name, get(stored));
    return result;
  }

  [[nodiscard]] std::shared_ptr<detail::block> grant(std::size_t bytes) const {
    detail::process_wide<detail::headroom_check>().require(bytes, 0, 0);
    std::size_t used = account_->used;
    do {
      if (bytes > account_->limit - used) {
        throw out_of_memory(bytes, account_->limit - used,
                            "The arena is capped: raise its max_bytes or release tensors.");
      }
    } while (!account_->used.compare_exchange_weak(used, used + bytes));
    auto charge = detail::on_release([payer = account_, bytes] { payer->used -= bytes; });
    // Not `account_->source`: an arena made before `init` is inherited by workers.
    return detail::process_wide<detail::block_sources>().current()->grant(bytes, std::move(charge));
  }

  std::shared_ptr<account> account_;
};

namespace detail {

struct arena_access {
  /// A block with no pages yet, charged to `from`.
  static std::shared_ptr<block> grant(const arena& from, std::size_t bytes) {
    return from.grant(bytes);
  }
};

}  // namespace detail
}  // namespace drover
