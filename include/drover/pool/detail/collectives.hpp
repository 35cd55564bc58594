#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/error.hpp>
#include <drover/pool/detail/fold.hpp>
#include <drover/pool/detail/gang_board.hpp>

namespace drover::detail {

inline std::string describe(const collective& call) {
  if (call.what == collective::kind::barrier) return "barrier";
  const std::string values = concat(call.elements, ' ', to_string(call.type), " elements");
  return call.what == collective::kind::broadcast
             ? concat("broadcast of ", values, " from rank ", call.root)
             : concat("all_reduce (", name_of(call.how), ") of ", values);
}

/// One rank's part in one collective. Data passes through the board a slot at a time.
class collective_run {
 public:
  collective_run(const gang_board& board, std::size_t rank, const collective& call)
      : board_(&board), rank_(rank), call_(call), step_(board.next_step(rank)) {}

  /// Ends the current step. Ranks that disagree all see it here, and all throw.
  void meet() {
    board_->meet(rank_, step_, call_);
    const collective& first = board_->call(0, step_);
    for (std::size_t r = 1; r != board_->ranks(); ++r) {
      if (const collective& other = board_->call(r, step_); other != first) {
        fail("the ranks are out of step: rank 0 calls ", describe(first), ", but rank ", r,
             " calls ", describe(other));
      }
    }
    ++step_;
  }

  void broadcast(std::span<std::byte> data) {
    if (data.empty()) meet();
    while (!data.empty()) {
      const std::span chunk = take_chunk(data);
      if (rank_ == call_.root) std::memcpy(outgoing(), chunk.data(), chunk.size());
      meet();
      if (rank_ != call_.root) std::memcpy(chunk.data(), incoming(call_.root), chunk.size());
    }
  }

  void all_reduce(std::span<std::byte> data, fold_function fold) {
    if (data.empty()) meet();
    while (!data.empty()) {
      const std::span chunk = take_chunk(data);
      chunk.size() <= small_chunk ? reduce_whole(chunk, fold) : reduce_in_shares(chunk, fold);
    }
  }

 private:
  /// Up to this size a second step costs more than it saves.
  static constexpr std::size_t small_chunk = std::size_t{16} << 10U;

  static std::span<std::byte> take_chunk(std::span<std::byte>& data) noexcept {
    const std::span chunk = data.first(std::min(data.size(), gang_board::slot_bytes));
    data = data.subspan(chunk.size());
    return chunk;
  }

  /// Where to write for the current step, and what `rank` wrote for the last.
  [[nodiscard]] std::byte* outgoing() const noexcept { return board_->slot(rank_, step_); }
  [[nodiscard]] const std::byte* incoming(std::size_t rank) const noexcept {
    return board_->slot(rank, step_ - 1);
  }

  /// Folds `own` with what the others wrote at `offset` of their slots.
  void fold_into(std::span<std::byte> own, std::size_t offset, fold_function fold) {
    operands_.resize(board_->ranks());
    for (std::size_t r = 0; r != operands_.size(); ++r) {
      operands_[r] = r == rank_ ? own.data() : incoming(r) + offset;
    }
    fold(operands_, own.data(), own.size());
  }

  void reduce_whole(std::span<std::byte> chunk, fold_function fold) {
    std::memcpy(outgoing(), chunk.data(), chunk.size());
    meet();
    fold_into(chunk, 0, fold);
  }

  /// Each rank folds one share and collects the rest, so its work does not grow with their number.
  void reduce_in_shares(std::span<std::byte> chunk, fold_function fold) {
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

  const gang_board* board_;
  std::size_t rank_;
  collective call_;
  std::uint64_t step_;
  std::vector<const std::byte*> operands_;
};

/// The bytes that a collective overwrites.
inline std::span<std::byte> collective_bytes(const mutable_tensor_ref& values) {
  if (!values.is_contiguous()) fail("a collective needs contiguous values; pass a dense copy");
  return {values.data(), values.nbytes()};
}

}  // namespace drover::detail
