#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <ranges>
#include <string>
#include <vector>

#include <drover/arena/save.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/io/detail/atomic_file.hpp>
#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/npy.hpp>
#include <drover/io/detail/safetensors.hpp>
#include <drover/io/metadata.hpp>

namespace drover::detail {

void write_elements(atomic_file& file, const tensor_ref& tensor) {
  for_each_run(tensor, [&](const std::byte* run, std::size_t bytes) {
    file.write({reinterpret_cast<const char*>(run), bytes});
  });
}

void write_safetensors(const std::filesystem::path& path, std::vector<named_ref> tensors,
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

}  // namespace drover::detail

namespace drover {

void save_npy(const std::filesystem::path& path, const tensor_ref& tensor) {
  const std::string header = detail::about_file(
      "save", path, [&] { return detail::npy::make_header(tensor.dtype(), tensor.shape()); });
  detail::atomic_file file(path);
  file.write(header);
  detail::write_elements(file, tensor);
  file.commit();
}

}  // namespace drover
