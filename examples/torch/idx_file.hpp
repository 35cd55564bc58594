#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

#include <zlib.h>

#include <drover/arena.hpp>

namespace example {

/// Reads an array of bytes in MNIST's format, from `path` or `path`.gz, straight into the arena.
/// Its rows must have the shape `row`.
inline drover::shared_tensor load_idx(const drover::arena& arena, std::filesystem::path path,
                                      const drover::shape& row) {
  if (!std::filesystem::is_regular_file(path)) path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    throw std::runtime_error("cannot open " + path.string() +
                             "; install Debian's dataset-fashion-mnist, or give --data FOLDER");
  }
  const auto require = [&](bool sound) {
    if (sound) return;
    throw std::runtime_error(path.string() +
                             " is damaged or not from Fashion-MNIST; fetch it again");
  };
  const auto next_number = [&] {
    std::array<unsigned char, 4> big_endian{};
    require(gzread(file.get(), big_endian.data(), 4) == 4);
    std::int64_t value = 0;
    for (const unsigned char byte : big_endian) value = (value * 256) + byte;
    return value;
  };

  constexpr std::int64_t unsigned_bytes = 0x800;
  constexpr std::int64_t most_rows = 1'000'000;
  require(next_number() == unsigned_bytes + 1 + std::ssize(row));
  drover::shape sizes{next_number()};
  require(sizes[0] > 0 && sizes[0] <= most_rows);
  for (const std::int64_t length : row) {
    require(next_number() == length);
    sizes.push_back(length);
  }
  const drover::writable_tensor array = arena.allocate<std::uint8_t>(sizes);
  require(gzfread(array.data(), 1, array.nbytes(), file.get()) == array.nbytes());
  // Reading on to the end makes zlib check its checksum.
  std::byte extra{};
  require(gzread(file.get(), &extra, 1) == 0);
  return array.freeze();
}

}  // namespace example
