#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <drover/arena/tensor_ref.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/pool/detail/gang/gang_board.hpp>
#include <drover/pool/reduction.hpp>

namespace drover::detail {

// The arithmetic of an all-reduce. Operands are combined first to last, so the result depends on
// nothing but their values and order.

constexpr std::string_view name_of(reduction how) {
  constexpr std::array<std::string_view, 4> names{"sum", "mean", "min", "max"};
  return names.at(static_cast<std::size_t>(how));
}

/// Combines `bytes` bytes of each operand into `out`, which may be one of them.
using fold_function = void (*)(std::span<const std::byte* const> operands, std::byte* out,
                               std::size_t bytes);

/// Half-precision numbers are combined as floats and rounded once.
template <class T>
using accumulator = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <reduction How, class T>
constexpr T combine(T a, T b) noexcept {
  if constexpr (How == reduction::min) {
    return b < a || b != b ? b : a;  // NOLINT(misc-redundant-expression): true of a NaN
  } else if constexpr (How == reduction::max) {
    return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::integral<T>) {
    using wrapping = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<wrapping>(a) + static_cast<wrapping>(b));
  } else {
    return a + b;
  }
}

/// `N` elements from position `at`. A fixed count is what lets -O2 use vector registers.
template <class T, reduction How, std::size_t N>
[[gnu::always_inline]] inline void fold_block(std::span<const std::byte* const> operands, T* out,
                                              std::size_t at) noexcept {
  using wide = accumulator<T>;
  wide total[N];
  const T* in = reinterpret_cast<const T*>(operands.front()) + at;
#pragma GCC unroll 16
  for (std::size_t i = 0; i != N; ++i) total[i] = in[i];
  for (const std::byte* const operand : operands.subspan(1)) {
    in = reinterpret_cast<const T*>(operand) + at;
#pragma GCC unroll 16
    for (std::size_t i = 0; i != N; ++i) total[i] = combine<How, wide>(total[i], in[i]);
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i != N; ++i) {
    if constexpr (How == reduction::mean) total[i] /= static_cast<wide>(operands.size());
    out[at + i] = static_cast<T>(total[i]);
  }
}

template <class T, reduction How>
void fold(std::span<const std::byte* const> operands, std::byte* out, std::size_t bytes) noexcept {
  constexpr std::size_t block = std::floating_point<T> ? 64 / sizeof(T) : 1;
  T* const results = reinterpret_cast<T*>(out);
  const std::size_t count = bytes / sizeof(T);
  std::size_t at = 0;
  for (; at + block <= count; at += block) fold_block<T, How, block>(operands, results, at);
  for (; at != count; ++at) fold_block<T, How, 1>(operands, results, at);
}

/// Null if `how` means nothing for a `T`.
template <class T>
fold_function fold_for(reduction how) noexcept {
  using enum reduction;
  if constexpr (requires { typename T::value_type; }) {  // complex: a pair of reals
    return how == sum || how == mean ? fold_for<typename T::value_type>(how) : nullptr;
  } else {
    if constexpr (!std::same_as<T, bool>) {
      if (how == sum) return fold<T, sum>;
    }
    if constexpr (!std::integral<T>) {
      if (how == mean) return fold<T, mean>;
    }
    if (how == min) return fold<T, min>;
    return how == max ? fold<T, max> : nullptr;
  }
}

/// Throws `error` if there is none. `Caller` is any dependent type: it spares programs that never
/// reduce the compiling of every fold.
template <class Caller>
fold_function choose_fold(dtype type, reduction how) {
  const fold_function chosen =
      visit_dtype(type, [how]<class T>(std::type_identity<T>) { return fold_for<T>(how); });
  if (chosen == nullptr) {
    fail("all_reduce cannot take the ", name_of(how), " of ", to_string(type),
         " elements; convert them first");
  }
  return chosen;
}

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
