#pragma once

#include <filesystem>
#include <initializer_list>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/file_error.hpp>
#include <drover/io/metadata.hpp>
#include <drover/os/linkage.hpp>

namespace drover {
namespace detail {

class atomic_file;

using named_ref = std::pair<std::string, tensor_ref>;

DROVER_RUNTIME void write_elements(atomic_file& file, const tensor_ref& tensor);

DROVER_RUNTIME void write_safetensors(const std::filesystem::path& path,
                                      std::vector<named_ref> tensors, const metadata& notes);

}  // namespace detail

/// Saves a tensor, vector or span for `numpy.load`. NumPy has no bfloat16.
///
/// It writes only a view's own elements, and replaces the file all at once. A failure, a full disk
/// say, throws `file_error` and leaves the old file as it was. Any thread may save. With no
/// `O_TMPFILE`, as on NFS, a kill may leave a `.drover-*.tmp` file, which is safe to delete.
DROVER_RUNTIME void save_npy(const std::filesystem::path& path, const tensor_ref& tensor);

/// Saves pairs of a name and a tensor: a map, or `{{"x", x}, {"y", y}}`. The format has no
/// complex128. It replaces the file, and fails, as `save_npy` does.
template <std::ranges::input_range Named = std::initializer_list<detail::named_ref>>
  requires std::is_lvalue_reference_v<std::ranges::range_reference_t<const Named>>
void save_safetensors(const std::filesystem::path& path, const Named& tensors,
                      const metadata& notes = {}) {
  std::vector<detail::named_ref> refs;
  if constexpr (std::ranges::sized_range<const Named>) refs.reserve(std::ranges::size(tensors));
  for (const auto& [name, tensor] : tensors) refs.emplace_back(name, tensor);
  detail::write_safetensors(path, std::move(refs), notes);
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/arena/impl/save.ipp>
#endif
