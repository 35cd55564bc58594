#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/error.hpp>
#include <drover/os/mapping.hpp>
#include <drover/pool/detail/gang/collectives.hpp>
#include <drover/pool/detail/gang/gang_board.hpp>

namespace drover::detail {

std::string describe(const collective& call) {
  if (call.what == collective::kind::barrier) return "barrier";
  const std::string values = concat(call.elements, ' ', to_string(call.type), " elements");
  return call.what == collective::kind::broadcast
             ? concat("broadcast of ", values, " from rank ", call.root)
             : concat("all_reduce (", name_of(call.how), ") of ", values);
}

void collective_run::meet() {
  board_->meet(rank_, step_, call_);
  const collective& first = board_->call(0, step_);
  for (std::size_t r = 1; r != board_->ranks(); ++r) {
    if (const collective& other = board_->call(r, step_); other != first) {
      fail("the ranks are out of step: rank 0 calls ", describe(first), ", but rank ", r, " calls ",
           describe(other));
    }
  }
  ++step_;
}

void collective_run::broadcast(std::span<std::byte> data) {
  if (data.empty()) meet();
  while (!data.empty()) {
    const std::span chunk = take_chunk(data);
    if (rank_ == call_.root) std::memcpy(outgoing(), chunk.data(), chunk.size());
    meet();
    if (rank_ != call_.root) std::memcpy(chunk.data(), incoming(call_.root), chunk.size());
  }
}

void collective_run::all_reduce(std::span<std::byte> data, fold_function fold) {
  if (data.empty()) meet();
  while (!data.empty()) {
    const std::span chunk = take_chunk(data);
    chunk.size() <= small_chunk ? reduce_whole(chunk, fold) : reduce_in_shares(chunk, fold);
  }
}

std::span<std::byte> collective_run::take_chunk(std::span<std::byte>& data) noexcept {
  const std::span chunk = data.first(std::min(data.size(), gang_board::slot_bytes));
  data = data.subspan(chunk.size());
  return chunk;
}

void collective_run::fold_into(std::span<std::byte> own, std::size_t offset, fold_function fold) {
  operands_.resize(board_->ranks());
  for (std::size_t r = 0; r != operands_.size(); ++r) {
    operands_[r] = r == rank_ ? own.data() : incoming(r) + offset;
  }
  fold(operands_, own.data(), own.size());
}

void collective_run::reduce_whole(std::span<std::byte> chunk, fold_function fold) {
  std::memcpy(outgoing(), chunk.data(), chunk.size());
  meet();
  fold_into(chunk, 0, fold);
}

void collective_run::reduce_in_shares(std::span<std::byte> chunk, fold_function fold) {
  const std::size_t ranks = board_->ranks();
  const std::size_t share_bytes = round_up((chunk.size() + ranks - 1) / ranks, std::size_t{64});
  const auto start = [&](std::size_t r) { return std::min(r * share_bytes, chunk.size()); };
  const auto share = [&](std::size_t r) {
    return chunk.subspan(start(r), start(r + 1) - start(r));
  };
  const auto post = [&](std::size_t r) {
    std::memcpy(outgoing() + start(r), share(r).data(), share(r).size());
  };

  for (std::size_t r = 0; r != ranks; ++r) {
    if (r != rank_) post(r);
  }
  meet();
  fold_into(share(rank_), start(rank_), fold);
  post(rank_);
  meet();
  for (std::size_t r = 0; r != ranks; ++r) {
    if (r != rank_) std::memcpy(share(r).data(), incoming(r) + start(r), share(r).size());
  }
}

std::span<std::byte> collective_bytes(const mutable_tensor_ref& values) {
  if (!values.is_contiguous()) fail("a collective needs contiguous values; pass a dense copy");
  return {values.data(), values.nbytes()};
}

}  // namespace drover::detail
