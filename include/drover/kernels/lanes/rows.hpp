// Part of recurrent.hpp: one feature of all the samples of a block, and arrays of those.

struct row {
  floats of[std::size_t{row_vectors}];
};
inline constexpr std::int64_t block_samples = lanes * row_vectors;

/// Owns rows that start as zeros.
class row_buffer {
 public:
  explicit row_buffer(std::int64_t count) : memory_(count * row_vectors) {}

  [[nodiscard, gnu::always_inline]] row* data() const noexcept {
    return reinterpret_cast<row*>(memory_.data());
  }
  void clear() noexcept { memory_.clear(); }

 private:
  buffer memory_;
};

/// For arithmetic that treats all features alike.
[[gnu::always_inline]] inline floats* vectors(row* rows) noexcept {
  return reinterpret_cast<floats*>(rows);
}
[[gnu::always_inline]] inline const floats* vectors(const row* rows) noexcept {
  return reinterpret_cast<const floats*>(rows);
}

[[gnu::always_inline]] inline void copy(const row* from, std::int64_t count, row* to) noexcept {
  for (std::int64_t i = 0; i != count * row_vectors; ++i) vectors(to)[i] = vectors(from)[i];
}

[[gnu::always_inline]] inline void add(const row* from, std::int64_t count, row* to) noexcept {
  for (std::int64_t i = 0; i != count * row_vectors; ++i) vectors(to)[i] += vectors(from)[i];
}

/// Brings rows into the cache before they are needed. It does so a portion at a time, between
/// pieces of arithmetic, since a core has room for only a few requests to memory.
class lookahead {
 public:
  [[gnu::always_inline]] lookahead() noexcept = default;
  [[gnu::always_inline]] lookahead(const row* first, std::int64_t count,
                                   std::int64_t portions) noexcept
      : next_(first), end_(first + count), portion_((count + portions - 1) / portions) {}

  [[gnu::always_inline]] void fetch_portion() noexcept {
    for (const row* const stop = next_ + smaller(portion_, end_ - next_); next_ != stop; ++next_) {
#pragma GCC unroll 2
      for (std::size_t byte = 0; byte < sizeof(row); byte += cache_line) {
        __builtin_prefetch(reinterpret_cast<const char*>(next_) + byte);
      }
    }
  }

 private:
  const row* next_ = nullptr;
  const row* end_ = nullptr;
  std::int64_t portion_ = 0;
};
