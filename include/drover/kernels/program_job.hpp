#pragma once

// The instructions of a compiled step, on plain pointers.
//
// A row is one number for each sample, so that a vector's lanes are samples. It fills whole lines
// of the cache. Its spare lanes repeat its last sample, and those of a gradient are zero, so
// arithmetic needs no masks. An instruction is given lists of rows, which may lie anywhere and may
// repeat.

#include <cstdint>
#include <span>

namespace drover::detail::kernels {

/// Some numbers of a tensor, which may have moved since the last step. Offsets count its elements.
struct elements {
  void* const* base = nullptr;  ///< null if there are none
  const std::int64_t* rows = nullptr;
  const std::int64_t* columns = nullptr;
  std::int64_t step = 0;
};

/// Each word says what it makes of these. A row goes by its offset in the program's memory.
struct instruction {
  std::int64_t samples = 0;
  std::int64_t count = 0;
  std::int64_t depth = 0;
  std::int64_t positions = 0;
  const std::int32_t* out = nullptr;
  const std::int32_t* in[4]{};
  elements first{};
  elements second{};
  /// For a word that the caller supplies.
  const void* context = nullptr;
};

/// Returns false if the program cannot go on with its inputs.
using kernel = bool (*)(const instruction&, float* memory);

/// What the gradient of a function's first argument is worked out from.
enum class keeping : std::uint8_t {
  argument,
  result,  ///< which `backward` takes in its place
  slope,   ///< which `backward[0]` writes in the forward pass, in the rows after the results
};

struct word {
  const char* name = nullptr;
  kernel forward = nullptr;
  /// Of a function of elements, by each argument; null where the gradient is zero. They take the
  /// arguments in `in`, and the result's gradient in `in[3]`.
  kernel backward[2]{};
  keeping keeps = keeping::argument;
};

/// The vocabulary, for one instruction set.
struct program_form {
  const char* name;
  std::span<const word> words;
};

}  // namespace drover::detail::kernels
