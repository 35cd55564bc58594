// The arena alone: fill a tensor, freeze it, take views, save it and load it again.
//
//   arena          works on a small table that it makes
//   arena FILE     lists what a .npy, .npz or safetensors file holds

#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <string_view>
#include <vector>

#include <drover/arena.hpp>

namespace {

void describe(std::string_view name, const drover::tensor_ref& tensor) {
  std::cout << name << ": " << to_string(tensor.dtype()) << " [";
  std::string_view separator;
  for (const std::int64_t length : tensor.shape()) {
    std::cout << separator << length;
    separator = ", ";
  }
  std::cout << "]\n";
}

void list(const drover::arena& arena, const std::filesystem::path& path) {
  const drover::tensor_bundle file = arena.load_all(path);
  for (const auto& [name, tensor] : file.tensors) describe(name, tensor);
  for (const auto& [key, value] : file.metadata) std::cout << key << " = " << value << '\n';
}

void tour(const drover::arena& arena) {
  const drover::writable_tensor draft = arena.allocate<float>({100, 4});
  const auto cells = draft.values<float>();
  std::iota(cells.begin(), cells.end(), 0.0F);
  const drover::shared_tensor table = draft.freeze();  // read-only from here on

  // Views copy nothing.
  describe("table", table);
  describe("one column", table.select(1, 2));
  describe("windows of ten rows", table.unfold(0, 10).transpose(1, 2));
  std::cout << "table(7, 2) = " << table.view<float, 2>()(7, 2) << '\n';

  const std::vector<std::vector<std::int32_t>> sentences{{4, 8, 15}, {16}, {23, 42}};
  const auto tokens = drover::ragged_tensor::from_rows(arena, sentences);
  describe("the third sentence", tokens[2]);
  std::cout << "the arena holds " << arena.used_bytes() << " bytes\n";

  const std::filesystem::path path = "arena-example.safetensors";
  drover::save_safetensors(path, {{"head", table.slice(0, 0, 5)}, {"tokens", tokens.values()}},
                           {{"source", "the arena example"}});
  std::cout << "\nsaved and loaded again:\n";
  list(arena, path);
  std::filesystem::remove(path);
}

}  // namespace

int main(int argc, char** argv) try {
  const drover::arena arena;
  if (argc > 1) {
    list(arena, argv[1]);
  } else {
    tour(arena);
  }
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
