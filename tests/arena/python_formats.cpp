// Files go from NumPy and safetensors to drover and back. python_formats.py is the other side.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "helpers.hpp"
#include "support/python.hpp"

using namespace arena_tests;
using drover::detail::read_text;
using drover::detail::split;
namespace fs = std::filesystem;

namespace {

/// `expected` holds a line such as "float32 [2, 3]", then the elements as memory should have them.
void check_tensor(const drover::shared_tensor& tensor, const fs::path& expected) {
  const std::string text = read_text(expected);
  const std::size_t line = text.find('\n');
  REQUIRE(line != std::string::npos);
  CHECK(concat(to_string(tensor.dtype()), ' ', drover::detail::shape_text(tensor.shape())) ==
        text.substr(0, line));
  CHECK((bytes_of(tensor) == text.substr(line + 1)));
}

void exchange_arrays(const support::scratch& dir) {
  const drover::arena arena;
  for (const fs::path& path : fs::directory_iterator(dir / "npy")) {
    const std::string name = path.stem();
    CAPTURE(name);
    const auto tensor = arena.load(path);
    CHECK(tensor.is_contiguous());
    check_tensor(tensor, dir / "expected" / name);
    const standard_error said;
    check_tensor(arena.map(path), dir / "expected" / name);
    const bool swapped = name.ends_with("big") && size_of(tensor.dtype()) > 1 && tensor.numel() > 0;
    CHECK(said.text().empty() == !swapped);
    if (name.ends_with("c-little")) drover::save_npy(dir / "back" / path.filename(), tensor);
  }
}

void read_archives(const support::scratch& dir) {
  const drover::arena arena;
  const standard_error notices_of_copies;
  for (const fs::path& path : fs::directory_iterator(dir / "npz")) {
    for (const auto& bundle : {arena.load_all(path), arena.map_all(path)}) {
      CHECK(std::ssize(bundle.tensors) > 30);
      for (const auto& [name, tensor] : bundle.tensors) {
        CAPTURE(path, name);
        check_tensor(tensor, dir / "expected" / name);
      }
    }
  }
  CHECK(elements(arena.load(dir / "mixed.npz", "arr_0")) == ints{0, 1, 2});
  CHECK(elements(arena.load(dir / "mixed.npz", "größe")) == ints{7});
  CHECK_THAT(complaint(dir / "mixed.npz"), ContainsSubstring(R"(member "labels", its dtype)"));
}

void exchange_bundle(const support::scratch& dir) {
  const drover::arena arena;
  const auto loaded = arena.load_all(dir / "all.safetensors");
  for (const auto& bundle : {loaded, arena.map_all(dir / "all.safetensors")}) {
    for (const auto& [name, tensor] : bundle.tensors) {
      CAPTURE(name);
      check_tensor(tensor, dir / "expected" / name);
    }
  }
  drover::save_safetensors(dir / "back/all.safetensors", loaded.tensors, loaded.metadata);
}

/// The name of each file is what its message must say.
void refuse_others(const support::scratch& dir) {
  for (const fs::path& path : fs::directory_iterator(dir / "refused")) {
    fs::copy_file(path, dir / "x.npy", fs::copy_options::overwrite_existing);
    for (const std::string name = path.filename(); const auto phrase : split(name, "+")) {
      CHECK_THROWS_WITH(drover::arena().load(dir / "x.npy"),
                        ContainsSubstring(std::string(phrase)));
    }
  }
}

}  // namespace

TEST_CASE("drover reads what NumPy and safetensors write, and they read what it writes") {
  const support::scratch dir;
  support::run_python({PYTHON_FORMATS_SCRIPT, "write", dir.path()});
  REQUIRE(support::entries_in(dir / "npy") > 100);
  REQUIRE(support::entries_in(dir / "refused") > 10);
  exchange_arrays(dir);
  REQUIRE(support::entries_in(dir / "npz") == 5);
  read_archives(dir);
  exchange_bundle(dir);
  refuse_others(dir);
  support::run_python({PYTHON_FORMATS_SCRIPT, "check", dir.path()});
}

TEST_CASE("the recipe that is given for a CSV file keeps its numbers and its categories") {
  const support::scratch dir;
  std::string message;
  try {
    static_cast<void>(drover::arena().load(dir.write("table.csv", "a,b\n1,2\n")));
  } catch (const drover::file_error& e) {
    message = e.what();
  }
  const std::size_t start = message.find("numpy.save(");
  dir.write("recipe",
            message.substr(start, message.find("))", message.find("to_numpy")) + 2 - start));
  support::run_python({PYTHON_FORMATS_SCRIPT, "convert", dir.path()});
  const auto table = drover::arena().load(dir / "x.npy");
  CHECK(table.shape() == drover::shape{2, 4});
  CHECK(
      std::ranges::equal(table.values<double>(), std::vector<double>{1.5, 1, 0, 1, 2.5, 0, 1, 0}));
}
