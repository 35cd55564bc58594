#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include <drover/generator.hpp>
#include <drover/os/error.hpp>
#include <drover/os/text.hpp>

namespace drover::detail::trials {

/// A 64-bit hash of a stream of bytes, however it is cut up. It tells datasets apart and is no
/// defence against forgery. Journals hold its values, so it must never change.
class digest {
 public:
  digest& add(std::string_view bytes) noexcept {
    const char* next = bytes.data();
    const char* const end = next + bytes.size();
    while (next != end) {
      if (size_ % 8 == 0 && end - next >= 8) {
        std::memcpy(&word_, next, 8);
        next += 8;
        size_ += 8;
      } else {
        word_ |= std::uint64_t{static_cast<unsigned char>(*next++)} << (size_++ % 8 * 8);
      }
      if (size_ % 8 == 0) {
        state_ = std::rotl((state_ ^ word_) * 0x9e3779b97f4a7c15U, 29) * 0xbf58476d1ce4e5b9U;
        word_ = 0;
      }
    }
    return *this;
  }

  [[nodiscard]] std::uint64_t value() const noexcept {
    return generator(generator(state_ + size_)() ^ word_)();
  }

 private:
  std::uint64_t state_ = 1;
  std::uint64_t word_ = 0;
  std::uint64_t size_ = 0;
};

inline std::string to_hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const char c : bytes) {
    text += digits[static_cast<unsigned char>(c) / 16U];
    text += digits[static_cast<unsigned char>(c) % 16U];
  }
  return text;
}

/// The low `bytes` bytes of a number, most significant first.
inline std::string to_hex(std::uint64_t number, std::size_t bytes) {
  std::string raw(bytes, '\0');
  for (; bytes-- > 0; number >>= 8U) raw[bytes] = static_cast<char>(number & 0xffU);
  return to_hex(raw);
}

inline std::string from_hex(std::string_view text) {
  std::string bytes(text.size() / 2, '\0');
  for (std::size_t i = 0; i != bytes.size(); ++i) {
    const auto byte = leading_number(text.substr(2 * i, 2), 16);
    if (!byte) fail("a recorded value is damaged");
    bytes[i] = static_cast<char>(*byte);
  }
  return bytes;
}

}  // namespace drover::detail::trials
