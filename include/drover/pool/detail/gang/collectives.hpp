#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/linkage.hpp>
#include <drover/pool/detail/gang/fold.hpp>
#include <drover/pool/detail/gang/gang_board.hpp>

namespace drover::detail {

DROVER_RUNTIME std::string describe(const collective& call);

/// One rank's part in one collective. Data passes through the board a slot at a time.
class collective_run {
 public:
  collective_run(const gang_board& board, std::size_t rank, const collective& call)
      : board_(&board), rank_(rank), call_(call), step_(board.next_step(rank)) {}

  /// Ends the current step. Ranks that disagree all see it here, and all throw.
  DROVER_RUNTIME void meet();

  DROVER_RUNTIME void broadcast(std::span<std::byte> data);

  DROVER_RUNTIME void all_reduce(std::span<std::byte> data, fold_function fold);

 private:
  /// Up to this size a second step costs more than it saves.
  static constexpr std::size_t small_chunk = std::size_t{16} << 10U;

  DROVER_RUNTIME static std::span<std::byte> take_chunk(std::span<std::byte>& data) noexcept;

  /// Where to write for the current step, and what `rank` wrote for the last.
  [[nodiscard]] std::byte* outgoing() const noexcept { return board_->slot(rank_, step_); }
  [[nodiscard]] const std::byte* incoming(std::size_t rank) const noexcept {
    return board_->slot(rank, step_ - 1);
  }

  /// Folds `own` with what the others wrote at `offset` of their slots.
  DROVER_RUNTIME void fold_into(std::span<std::byte> own, std::size_t offset, fold_function fold);

  DROVER_RUNTIME void reduce_whole(std::span<std::byte> chunk, fold_function fold);

  /// Each rank folds one share and collects the rest, so its work does not grow with their number.
  DROVER_RUNTIME void reduce_in_shares(std::span<std::byte> chunk, fold_function fold);

  const gang_board* board_;
  std::size_t rank_;
  collective call_;
  std::uint64_t step_;
  std::vector<const std::byte*> operands_;
};

/// The bytes that a collective overwrites.
DROVER_RUNTIME std::span<std::byte> collective_bytes(const mutable_tensor_ref& values);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/gang/impl/collectives.ipp>
#endif
