#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <drover/arena/tensor_ref.hpp>
#include <drover/pool/detail/gang/collectives.hpp>
#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>
#include <drover/pool/reduction.hpp>

namespace drover {

namespace detail {
class gang_watch;
}

/// One rank's handle on the ranks that `launch` started with it. Copies are the same rank.
///
/// Every rank must call the same collectives in the same order, from one thread at a time. One
/// throws `error`, and leaves its values unspecified, if the ranks' calls differ, if a rank that it
/// waits for has failed or returned, or if the task is asked to stop while it waits.
class gang {
 public:
  /// Which of the gang's tasks this is, from 0.
  [[nodiscard]] std::int64_t rank() const noexcept { return static_cast<std::int64_t>(rank_); }
  /// The number of ranks.
  [[nodiscard]] std::int64_t size() const noexcept {
    return static_cast<std::int64_t>(board_.ranks());
  }

  /// Returns once every rank has called it.
  void barrier() const { detail::collective_run(board_, rank_, {}).meet(); }

  /// Overwrites a contiguous tensor, vector or span with that of rank `root`. Throws `error` if
  /// there is no such rank.
  void broadcast(const mutable_tensor_ref& values, std::int64_t root = 0) const {
    if (root < 0 || root >= size()) {
      detail::fail("cannot broadcast from rank ", root, " in a gang of ", size());
    }
    detail::collective_run(board_, rank_,
                           {.what = detail::collective::kind::broadcast,
                            .type = values.dtype(),
                            .root = static_cast<std::size_t>(root),
                            .elements = values.numel()})
        .broadcast(detail::collective_bytes(values));
  }

  /// The same for one number.
  template <element T>
  void broadcast(T& value, std::int64_t root = 0) const {
    broadcast(std::span(&value, 1), root);
  }

  /// Overwrites a contiguous tensor, vector or span with the ranks' values combined in rank order,
  /// so every rank, in every run, gets the same bits. No two ranks may pass the same memory.
  template <std::convertible_to<mutable_tensor_ref> Values>
  void all_reduce(Values&& values, reduction how = reduction::sum) const {
    const auto target = static_cast<mutable_tensor_ref>(std::forward<Values>(values));
    const detail::fold_function fold = detail::choose_fold<Values>(target.dtype(), how);
    detail::collective_run(board_, rank_,
                           {.what = detail::collective::kind::all_reduce,
                            .type = target.dtype(),
                            .how = how,
                            .elements = target.numel()})
        .all_reduce(detail::collective_bytes(target), fold);
  }

  /// Returns the combination of one number from each rank.
  template <element T>
  [[nodiscard]] T all_reduce(T value, reduction how = reduction::sum) const {
    all_reduce(std::span(&value, 1), how);
    return value;
  }

 private:
  friend detail::gang_watch;
  friend detail::wire<gang>;

  gang(detail::gang_board board, std::size_t rank) : board_(std::move(board)), rank_(rank) {}

  detail::gang_board board_;
  std::size_t rank_;
};

template <>
struct detail::wire<gang> {
  static void write(parcel_writer& out, const gang& member) {
    write_value(out, member.board_.storage());
    write_value(out, member.rank_);
  }
  static gang read(parcel_reader& in) {
    gang_board board(read_value<writable_tensor>(in));
    return {std::move(board), read_value<std::size_t>(in)};
  }
};

}  // namespace drover
