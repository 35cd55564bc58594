#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <drover/arena/detail/block.hpp>
#include <drover/arena/detail/block_window.hpp>
#include <drover/arena/detail/segment.hpp>
#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>

namespace drover::detail {

inline void write_tensor(parcel_writer& out, const layout& where, resource storage) {
  write_value(out, where);
  std::optional<std::uint64_t> position;
  if (storage.object) position = out.attach(std::move(storage));
  write_value(out, position);
}

inline std::pair<std::shared_ptr<block>, layout> read_tensor(parcel_reader& in,
                                                             resource_kind kind) {
  auto where = read_value<layout>(in);
  const auto position = read_value<std::optional<std::uint64_t>>(in);
  // The parcel's own pointer may count as a writer, so the tensor takes a plain one.
  auto storage = position ? in.attached<block>(*position, kind)->shared_from_this() : nullptr;
  parcel_reader::expect(checked_reach(where) <= (storage ? storage->size() : 0));
  return {std::move(storage), std::move(where)};
}

void wire<shared_tensor>::write(parcel_writer& out, const shared_tensor& tensor) {
  write_tensor(out, tensor_access::layout_of(tensor),
               {.kind = resource_kind::frozen_block, .object = tensor_access::owner_of(tensor)});
}

shared_tensor wire<shared_tensor>::read(parcel_reader& in) {
  auto [storage, where] = read_tensor(in, resource_kind::frozen_block);
  return tensor_access::make<shared_tensor>(std::move(storage), std::move(where));
}

void wire<writable_tensor>::write(parcel_writer& out, const writable_tensor& tensor) {
  const auto& window = tensor_access::owner_of(tensor);
  write_tensor(out, tensor_access::layout_of(tensor),
               {.kind = resource_kind::writable_block,
                .object = window ? window->target()->lend_for_writing() : nullptr});
}

writable_tensor wire<writable_tensor>::read(parcel_reader& in) {
  auto [storage, where] = read_tensor(in, resource_kind::writable_block);
  return tensor_access::make<writable_tensor>(storage ? storage->open_window() : nullptr,
                                              std::move(where));
}

}  // namespace drover::detail
