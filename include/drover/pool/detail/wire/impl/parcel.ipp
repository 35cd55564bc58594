#pragma once

#include <cstdint>
#include <utility>

#include <drover/os/error.hpp>
#include <drover/pool/detail/wire/parcel.hpp>

namespace drover::detail {

std::uint64_t parcel_writer::attach(resource shared) {
  const auto [at, added] =
      positions_.try_emplace({shared.object.get(), shared.kind}, parcel_.resources.size());
  if (added) parcel_.resources.push_back(std::move(shared));
  return at->second;
}

void parcel_writer::refuse_size() const {
  fail("the values to copy to another process take over ", human_bytes(most_bytes_),
       ". Put large data in a shared_tensor, which is not copied");
}

}  // namespace drover::detail
