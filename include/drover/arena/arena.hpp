#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/metadata.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/linkage.hpp>

namespace drover {

/// Everything in one file. The array of a .npy file, alone or in a .npz archive, is named after
/// that file, less its extension.
struct tensor_bundle {
  /// By their names in the file.
  std::map<std::string, shared_tensor> tensors;
  /// Empty unless it is a safetensors file that has some.
  drover::metadata metadata;
};

/// The limit that an `arena` keeps to.
struct arena_options {
  /// The most that the arena's live tensors may occupy, in whole pages.
  std::size_t max_bytes = std::numeric_limits<std::size_t>::max();
};

namespace detail {
struct arena_access;
struct stored_tensor;
class tensor_file;
}  // namespace detail

/// Makes tensors in shared memory, growing on demand. It works in any process, tasks included.
///
/// Copies of an arena share one account. Tensors may outlive it. Every member is thread-safe.
class arena {
 public:
  /// Limited only by the memory that this process may use.
  DROVER_RUNTIME arena();
  /// With a cap, past which allocating throws `out_of_memory`.
  DROVER_RUNTIME explicit arena(arena_options options);

  /// A page-aligned tensor of zeros. Its pages are reserved here, so too little memory throws
  /// `out_of_memory` now and never raises a signal later.
  [[nodiscard]] DROVER_RUNTIME writable_tensor allocate(dtype type, shape sizes) const;

  /// The same, with the dtype of `T`: `allocate<float>({60000, 784})`.
  template <element T>
  [[nodiscard]] writable_tensor allocate(shape sizes) const {
    return allocate(dtype_of<T>, std::move(sizes));
  }

  /// A contiguous, read-only copy of any tensor, vector or span. Throws `out_of_memory`.
  [[nodiscard]] DROVER_RUNTIME shared_tensor copy(const tensor_ref& source) const;

  /// Copies the one tensor of a .npy, .npz or safetensors file into shared memory, contiguous and
  /// read-only. Throws `file_error` for any other file, a damaged one, or one that does not hold
  /// exactly one tensor, and `out_of_memory`. Sizes are checked before anything is allocated. A
  /// pipe is first copied to `$TMPDIR`.
  [[nodiscard]] DROVER_RUNTIME shared_tensor load(const std::filesystem::path& path) const;

  /// Loads one of a file's tensors. Those of a .npz are named by their keywords, or "arr_0",
  /// "arr_1" and so on. Also throws `file_error` if none has this name.
  [[nodiscard]] DROVER_RUNTIME shared_tensor load(const std::filesystem::path& path,
                                                  std::string_view name) const;

  /// Loads every tensor of a file, and its metadata. Throws `file_error` or `out_of_memory`. If one
  /// tensor is refused, the others still load by name.
  [[nodiscard]] DROVER_RUNTIME tensor_bundle load_all(const std::filesystem::path& path) const;

  /// Views the one tensor of a file where it lies, so it may be larger than RAM and counts against
  /// no cap. Fortran order gives a strided view. Data that is compressed, big-endian or not aligned
  /// is loaded instead, with a notice on standard error, or throws `out_of_memory` if it does not
  /// fit. Throws `file_error` as `load` does. Bool arrays and the members of a .npz are read once,
  /// to check them.
  ///
  /// A mapped file must not be rewritten in place. It may be deleted, or replaced as drover's saves
  /// do it; but once a process uses half of the descriptors that `ulimit -n` allows, workers open
  /// the rest by path, and a task fails if one of those is gone.
  [[nodiscard]] DROVER_RUNTIME shared_tensor map(const std::filesystem::path& path) const;

  /// Maps one of a file's tensors. Also throws `file_error` if none has this name.
  [[nodiscard]] DROVER_RUNTIME shared_tensor map(const std::filesystem::path& path,
                                                 std::string_view name) const;

  /// Maps every tensor of a file as `map` does, and reads its metadata.
  [[nodiscard]] DROVER_RUNTIME tensor_bundle map_all(const std::filesystem::path& path) const;

  /// The bytes that this arena's live tensors occupy, in whole pages.
  [[nodiscard]] DROVER_RUNTIME std::size_t used_bytes() const noexcept;

 private:
  friend detail::arena_access;

  struct account;

  [[nodiscard]] DROVER_RUNTIME shared_tensor read(const detail::tensor_file& file,
                                                  const detail::stored_tensor& stored) const;

  /// Maps those of `wanted` that can be mapped, and reads the others.
  [[nodiscard]] DROVER_RUNTIME std::vector<shared_tensor> map_or_read(
      const detail::tensor_file& file, std::span<const detail::stored_tensor> wanted) const;

  [[nodiscard]] DROVER_RUNTIME std::shared_ptr<detail::block> grant(std::size_t bytes) const;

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

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/impl/arena.ipp>
#endif
