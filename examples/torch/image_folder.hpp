#pragma once

// A source of JPEG files, with one subfolder for each class.

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <set>
#include <stdexcept>
#include <vector>

#include <turbojpeg.h>

#include <drover/prefetch.hpp>

namespace example {

namespace fs = std::filesystem;

struct image_folder {
  std::vector<fs::path> paths;
  std::vector<std::int64_t> labels;
  std::int64_t side;  ///< of the square to which each image is scaled
  bool augment = false;

  image_folder(const fs::path& root, std::int64_t pixels) : side(pixels) {
    std::set<fs::path> found;  // sorted, since a folder lists its files in no fixed order
    for (const fs::path& folder : fs::directory_iterator(root)) {
      if (!fs::is_directory(folder)) continue;
      for (const fs::path& file : fs::directory_iterator(folder)) {
        const auto is = [&](auto* type) { return strcasecmp(file.extension().c_str(), type) == 0; };
        if (is(".jpg") || is(".jpeg")) found.insert(file);
      }
    }
    if (found.empty()) throw std::runtime_error("no subfolder of " + root.string() + " has JPEGs");
    for (std::int64_t label = 0; const fs::path& file : found) {
      if (!paths.empty() && file.parent_path() != paths.back().parent_path()) ++label;
      paths.push_back(file);
      labels.push_back(label);
    }
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(paths); }
  [[nodiscard]] std::array<drover::field, 2> fields() const {
    return {{{drover::dtype::uint8, {3, side, side}}, {drover::dtype::int64}}};
  }

  // Each producer thread has a decoder of its own.
  using decoder = std::unique_ptr<void, decltype(&tj3Destroy)>;
  [[nodiscard]] static decoder thread_state() { return {tj3Init(TJINIT_DECOMPRESS), tj3Destroy}; }

  void fill_sample(std::int64_t i, drover::field_refs out, drover::generator& random,
                   decoder& jpeg) const {
    const fs::path& path = paths[static_cast<std::size_t>(i)];
    const auto check = [&](int status) {
      if (status != 0) throw std::runtime_error(path.string() + ": " + tj3GetErrorStr(jpeg.get()));
    };
    std::ifstream file(path, std::ios::binary);
    const std::vector<unsigned char> bytes(std::istreambuf_iterator<char>(file), {});
    if (bytes.empty()) throw std::runtime_error(path.string() + " is empty or cannot be read");
    check(tj3DecompressHeader(jpeg.get(), bytes.data(), bytes.size()));
    const std::int64_t width = tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH);
    const std::int64_t height = tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT);
    std::vector<unsigned char> pixels(static_cast<std::size_t>(height * width * 3));
    check(tj3Decompress8(jpeg.get(), bytes.data(), bytes.size(), pixels.data(), 0, TJPF_RGB));

    // A square crop, scaled by nearest neighbour: central, or else random and perhaps mirrored.
    const std::int64_t crop = std::min(width, height) - std::min(width, height) / 8;
    const std::int64_t top = augment ? random.below(height - crop + 1) : (height - crop) / 2;
    const std::int64_t left = augment ? random.below(width - crop + 1) : (width - crop) / 2;
    const bool mirror = augment && random.below(2) == 1;
    const drover::tensor_ref decoded(pixels.data(), drover::dtype::uint8, {height, width, 3});
    const auto from = decoded.view<std::uint8_t, 3>();
    const auto to = out[0].view<std::uint8_t, 3>();
    for (std::int64_t y = 0; y < side; ++y) {
      for (std::int64_t x = 0; x < side; ++x) {
        const std::int64_t column = left + (mirror ? side - 1 - x : x) * crop / side;
        for (int c = 0; c < 3; ++c) to(c, y, x) = from(top + y * crop / side, column, c);
      }
    }
    out[1].values<std::int64_t>()[0] = labels[static_cast<std::size_t>(i)];
  }
};

}  // namespace example
