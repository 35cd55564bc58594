#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <drover/arena/arena.hpp>
#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/block_window.hpp>
#include <drover/arena/detail/heap.hpp>
#include <drover/arena/detail/mapped_file.hpp>
#include <drover/arena/detail/reserve.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/arena/shared_tensor.hpp>
#include <drover/arena/tensor_ref.hpp>
#include <drover/arena/writable_tensor.hpp>
#include <drover/io/detail/read_elements.hpp>
#include <drover/io/detail/tensor_file.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/forked_children.hpp>

namespace drover {

struct arena::account {
  std::size_t limit = 0;
  std::atomic<std::size_t> used{0};
  /// Keeps the heap's segments open between one tensor and the next.
  std::shared_ptr<detail::block_source> source =
      detail::process_wide<detail::block_sources>().current();
};

std::size_t arena::used_bytes() const noexcept {
  detail::process_wide<detail::forked_children>().release_unread();
  return account_->used;
}

arena::arena() : arena(arena_options{}) {}

arena::arena(arena_options options) : account_(std::make_shared<account>()) {
  account_->limit = options.max_bytes;
}

writable_tensor arena::allocate(dtype type, shape sizes) const {
  std::shared_ptr<detail::block_window> window;
  if (const std::size_t bytes = detail::dense_bytes(type, sizes); bytes > 0) {
    const auto target = grant(detail::round_up(bytes, detail::page_size()));
    detail::reserve(*target);
    window = target->open_window();
    window->pages().populate();
  }
  return detail::tensor_access::make<writable_tensor>(std::move(window),
                                                      detail::dense_layout(type, std::move(sizes)));
}

shared_tensor arena::copy(const tensor_ref& source) const {
  const writable_tensor target = allocate(source.dtype(), source.shape());
  detail::copy_dense(source, target.data());
  return target.freeze();
}

shared_tensor arena::load(const std::filesystem::path& path) const {
  const detail::tensor_file file(path);
  return read(file, file.only());
}

shared_tensor arena::load(const std::filesystem::path& path, std::string_view name) const {
  const detail::tensor_file file(path);
  return read(file, file.named(name));
}

tensor_bundle arena::load_all(const std::filesystem::path& path) const {
  const detail::tensor_file file(path);
  tensor_bundle all{.tensors = {}, .metadata = file.metadata()};
  for (const auto& stored : file.all()) all.tensors.emplace(stored.name, read(file, stored));
  return all;
}

shared_tensor arena::map(const std::filesystem::path& path) const {
  const detail::tensor_file file(path);
  return map_or_read(file, {&file.only(), 1}).front();
}

shared_tensor arena::map(const std::filesystem::path& path, std::string_view name) const {
  const detail::tensor_file file(path);
  return map_or_read(file, {&file.named(name), 1}).front();
}

tensor_bundle arena::map_all(const std::filesystem::path& path) const {
  const detail::tensor_file file(path);
  const std::span stored = file.all();
  const std::vector<shared_tensor> tensors = map_or_read(file, stored);
  tensor_bundle all{.tensors = {}, .metadata = file.metadata()};
  for (std::size_t i = 0; i != stored.size(); ++i) all.tensors.emplace(stored[i].name, tensors[i]);
  return all;
}

std::vector<shared_tensor> arena::map_or_read(const detail::tensor_file& file,
                                              std::span<const detail::stored_tensor> wanted) const {
  detail::mapped_file mapped(file);
  std::vector<shared_tensor> tensors;
  std::string cause;
  std::size_t copies = 0;
  std::size_t copied_bytes = 0;
  for (const detail::stored_tensor& stored : wanted) {
    const std::string_view obstacle = mapped.obstacle(stored);
    if (obstacle.empty()) {
      tensors.push_back(mapped.view(stored));
      continue;
    }
    cause = detail::concat(detail::excerpt(stored.name), " in \"", file.path().native(), "\" ",
                           obstacle);
    try {
      tensors.push_back(read(file, stored));
    } catch (const out_of_memory& e) {
      throw out_of_memory(
          e.needed(), e.available(),
          detail::concat(cause, ", so map() has to copy it. Allow more memory, or load it where ",
                         "there is more and save it with drover, whose files can be mapped."));
    }
    ++copies;
    copied_bytes += stored.bytes;
  }
  if (copies > 0) {
    detail::notice(cause, ", so map() copied it",
                   copies > 1 ? detail::concat(" and ", copies - 1, " more") : "", " into memory (",
                   detail::human_bytes(copied_bytes), "). Use load(), or load and save it once");
  }
  return tensors;
}

shared_tensor arena::read(const detail::tensor_file& file,
                          const detail::stored_tensor& stored) const {
  const writable_tensor target = allocate(stored.type, stored.sizes);
  detail::read_elements(file, stored, target.data());
  return target.freeze();
}

std::shared_ptr<detail::block> arena::grant(std::size_t bytes) const {
  detail::process_wide<detail::forked_children>().release_unread();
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

}  // namespace drover
