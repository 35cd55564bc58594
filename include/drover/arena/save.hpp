#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/detail/atomic_file.hpp>
#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/npy.hpp>
#include <drover/io/detail/safetensors.hpp>
#include <drover/io/file_error.hpp>
#include <drover/io/metadata.hpp>

// A save writes only a view's own elements, and replaces the file all at once. A failure, a full
// disk say, throws `file_error` and leaves the old file as it was. Any thread may save.
namespace drover {
namespace detail {

using named_ref = std::pair<std::string, tensor_ref>;

inline void write_elements(atomic_file& file, const tensor_ref& tensor) {
  for_each_run(tensor, [&](const std::byte* run, std::size_t bytes) {
    file.write({reinterpret_cast<const char*>(run), bytes});
  });
}

inline void write_safetensors(const std::filesystem::path& path, std::vector<named_ref> tensors,
                              const metadata& notes) {
  // The format allows no padding, so only widest-first leaves every tensor aligned for `map`.
  std::ranges::stable_sort(tensors, std::greater<>(),
                           [](const named_ref& t) { return size_of(t.second.dtype()); });
  std::vector<stored_tensor> entries;
  for (const auto& [name, tensor] : tensors) {
    stored_tensor& entry = entries.emplace_back();
    entry.name = name;
    entry.type = tensor.dtype();
    entry.sizes = tensor.shape();
  }
  const std::string header =
      about_file("save", path, [&] { return safetensors::make_header(entries, notes); });
  atomic_file file(path);
  file.write(header);
  for (const named_ref& entry : tensors) write_elements(file, entry.second);
  file.commit();
}

}  // namespace detail

/// Saves a tensor, vector or span for `numpy.load`. NumPy has no bfloat16.
inline void save_npy(const std::filesystem::path& path, const tensor_ref& tensor) {
  const std::string header = detail::about_file(
      "save", path, [&] { return detail::npy::make_header(tensor.dtype(), tensor.shape()); });
  detail::atomic_file file(path);
  file.write(header);
  detail::write_elements(file, tensor);
  file.commit();
}

/// Saves pairs of a name and a tensor: a map, or `{{"x", x}, {"y", y}}`. The format has no
/// complex128.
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
