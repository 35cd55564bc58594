#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace drover::detail {

struct plain_copier {
  void operator()(std::byte* to, const std::byte* from, std::size_t bytes) const noexcept {
    std::memcpy(to, from, bytes);
  }
};

#ifdef __SSE2__
/// Copies past the caches, which spares reading each line that is about to be overwritten. Memory
/// sets the pace, so wider vectors would gain nothing.
class stream_copier {
 public:
  stream_copier() = default;
  stream_copier(const stream_copier&) = delete;
  stream_copier& operator=(const stream_copier&) = delete;

  /// Only now are the copies ordered before what this thread does next.
  ~stream_copier() { _mm_sfence(); }

  void operator()(std::byte* to, const std::byte* from, std::size_t bytes) const noexcept {
    constexpr std::size_t line = 64;
    std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
    std::memcpy(to, from, at);
    for (const std::size_t end = at + ((bytes - at) / line * line); at != end; at += line) {
      const auto* const source = reinterpret_cast<const __m128i*>(from + at);
      auto* const target = reinterpret_cast<__m128i*>(to + at);
      _mm_stream_si128(target, _mm_loadu_si128(source));
      _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
      _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
      _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
    }
    std::memcpy(to + at, from + at, bytes - at);
  }
};
#else
using stream_copier = plain_copier;
#endif

/// Fills `gap`, a whole number of elements, with copies of one.
inline void fill_with(std::span<const std::byte> element, std::span<std::byte> gap) noexcept {
  if (gap.empty()) return;
  std::memcpy(gap.data(), element.data(), element.size());
  for (std::size_t done = element.size(); done < gap.size(); done *= 2) {
    std::memcpy(gap.data() + done, gap.data(), std::min(done, gap.size() - done));
  }
}

}  // namespace drover::detail
