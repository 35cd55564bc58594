// A damaged file gives a quick `file_error`, never a large allocation or a read past its end.

#include <filesystem>
#include <random>
#include <string>
#include <utility>

#include <drover/io/detail/header.hpp>

#include "helpers.hpp"

using namespace arena_tests;
using namespace std::string_literals;

namespace {

std::string sound_file(bool npy) {
  if (npy) return npy_file("'<f4'", "(2, 3)", std::string(24, 'x'));
  return safetensors_file(
      concat(R"({"__metadata__":{"k":"v"},)", entry("a", "F32", "[2,2]", "[0,16]"), ',',
             entry("b", "BOOL", "[8]", "[16,24]"), '}'),
      std::string(24, 'x'));
}

std::string one_tensor(std::string_view type, std::string_view sizes, std::string_view offsets) {
  return safetensors_file(concat('{', entry("a", type, sizes, offsets), '}'), "1234");
}

std::string two_tensors(std::string_view second_name, std::string_view offsets) {
  return safetensors_file(concat('{', entry("a", "U8", "[2]", "[0,2]"), ',',
                                 entry(second_name, "U8", "[2]", offsets), '}'),
                          "1234");
}

std::string ones(int count) {
  std::string list = "1";
  for (int i = 1; i != count; ++i) list += ",1";
  return list;
}

}  // namespace

TEST_CASE("an inconsistent header is refused with its cause, before any allocation") {
  const auto [bytes, cause] = GENERATE(values<std::pair<std::string, const char*>>({
      {npy_file("'<f4'", "(1000000000000,)", "1234"), "ends early"},
      {npy_file("'<f4'", "(4611686018427387904, 4)", ""), "too large"},
      {npy_file("'<f4'", "(99999999999999999999,)", ""), "a length"},
      {npy_file("'<f4'", "(-1,)", "1234"), "a length"},
      {npy_file("'<f4'", "((1,),)", "1234"), "a length"},
      {npy_file("'<f4'", concat('(', ones(65), ')'), "1234"), "64 dimensions"},
      {npy_file("'<f4'", "(1,)", "12345"), "1 bytes after"},
      {npy_file("''", "(1,)", "12"), "dtype"},
      {npy_file("'<f4', 'descr': '<i4'", "(1,)", "1234"), "repeats"},
      {npy_file("'<f4', '\x1b[2J': 1", "(1,)", "1234"), "unknown key \"?[2J\""},
      {npy_file("{'descr': '<f4', 'shape': ()}", "1234"), "lacks"},
      {npy_file("{'descr': '<f4"), "a string"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff{"s, "ends early"},
      {"\x93NUMPY\4\0\1\0\0\0{"s, "version 4"},
      {"\xff\xff\xff\xff\xff\0\0\0{}"s, "ends early"},
      {one_tensor("F32", "[2]", "[0,4]"), "8 bytes"},
      {one_tensor("F32", "[250000000000]", "[0,1000000000000]"), "ends early"},
      {one_tensor("F32", "[4611686018427387905]", "[0,4]"), "too large"},
      {one_tensor("F32", "[18446744073709551615]", "[0,4]"), "bad \"shape\""},
      {one_tensor("F32", "[-1]", "[0,4]"), "bad \"shape\""},
      {one_tensor("F32", "[1.0]", "[0,4]"), "bad \"shape\""},
      {one_tensor("F32", "[[1]]", "[0,4]"), "bad \"shape\""},
      {one_tensor("F32", concat('[', ones(65), ']'), "[0,4]"), "64 dimensions. Reshape"},
      {one_tensor("F32", "[1]", "[0,4,4]"), "bad \"data_offsets\""},
      {one_tensor("F32", "[1]", "[4,0]"), "rising"},
      {one_tensor("F32", "[1]", "[0]"), "two rising"},
      {one_tensor("", "[1]", "[0,4]"), "bad \"dtype\""},
      {one_tensor("U8", "[3]", "[0,3]"), "after its last tensor"},
      {two_tensors("a", "[2,4]"), "repeats"},
      {two_tensors("b", "[1,3]"), "overlaps"},
      {two_tensors("\xff", "[2,4]"), "UTF-8"},
      {safetensors_file(R"({"__metadata__":{"epoch":3}})"), "bad \"epoch\""},
      {safetensors_file(R"({"a":7})"), "bad value"},
      {safetensors_file(R"({"a":{}})"), "needs a dtype"},
      {safetensors_file(R"({"a":{"x":)" + std::string(100'000, '[')), "nests"},
      {safetensors_file("{}{}"), "not JSON"},
      {safetensors_file("{}\0anything"s), "byte 3 is NUL"},
  }));
  const support::scratch dir;
  CHECK_THAT(complaint(dir.write("x", bytes)), ContainsSubstring(cause));
}

TEST_CASE("a header's length is limited even in a file that is long enough") {
  const support::scratch dir;
  const auto path = dir.write("x", GENERATE("\x93NUMPY\2\0\0\0\0\x10{"s, "\0\0\0\x10\0\0\0\0{"s));
  std::filesystem::resize_file(path, 512 * mib);
  CHECK_THAT(complaint(path), ContainsSubstring("over the limit"));
}

TEST_CASE("the highest rank is saved and loaded, and a higher one is not saved") {
  const support::scratch dir;
  const bool npy = GENERATE(true, false);
  const auto save = [&](std::size_t rank) {
    const drover::shared_tensor tensor = counting(shape(rank, 1));
    npy ? drover::save_npy(dir / "x", tensor)
        : drover::save_safetensors(dir / "x", {{"x", tensor}});
  };
  save(64);
  CHECK_THROWS_WITH(save(65), ContainsSubstring("more than 64 dimensions. Reshape"));
  CHECK(drover::arena().load(dir / "x").shape() == shape(64, 1));
}

TEST_CASE("a safetensors header may nest 16 deep, and no more") {
  const support::scratch dir;
  const auto nested = [&](std::size_t depth) {
    return complaint(dir.write(
        "x",
        safetensors_file(concat(R"({"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":)",
                                std::string(depth - 2, '['), std::string(depth - 2, ']'), "}}"))));
  };
  CHECK(nested(16) == "loaded");
  CHECK_THAT(nested(17), ContainsSubstring("nests over 16 deep"));
}

TEST_CASE("a file cut at any byte is refused") {
  const std::string whole = sound_file(GENERATE(true, false));
  const support::scratch dir;
  REQUIRE_FALSE(drover::arena().load_all(dir.write("x", whole)).tensors.empty());
  for (std::size_t size = 0; size != whole.size(); ++size) {
    CAPTURE(size);
    REQUIRE_THAT(complaint(dir.write("x", whole.substr(0, size))),
                 ContainsSubstring(size > 8 ? "ends early" : "cannot load"));
  }
}

TEST_CASE("a mutated header is refused, or describes exactly the bytes that follow it") {
  const std::string whole = sound_file(GENERATE(true, false));
  constexpr std::string_view tokens = "0123456789-,:()[]{}'\" <>|fiuFIU";
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): repeatable
  int accepted = 0;
  for (int round = 0; round != 10'000; ++round) {
    std::string bytes = whole;
    for (auto edits = 1 + (random() % 3); edits > 0; --edits) {
      const std::size_t at = random() % (bytes.size() - 24);
      const char c =
          random() % 4 == 0 ? static_cast<char>(random()) : tokens[random() % tokens.size()];
      bytes.replace(at, random() % 2, random() % 2, c);
    }
    const std::vector<char> exact(bytes.begin(), bytes.end());  // so that ASan sees any overrun
    drover::detail::file_index index;
    try {
      index = drover::detail::parse_header({exact.data(), exact.size()}, exact.size());
    } catch (const drover::error&) {
      continue;
    }
    ++accepted;
    std::size_t next = drover::detail::header_size(bytes, bytes.size());
    for (const auto& tensor : index.tensors) {
      REQUIRE(tensor.offset == std::exchange(next, next + tensor.bytes));
      REQUIRE((!tensor.foreign_type.empty() ||
               tensor.bytes == drover::detail::dense_bytes(tensor.type, tensor.sizes)));
    }
    REQUIRE(next == bytes.size());
  }
  CHECK(accepted > 100);
  CHECK(accepted < 5000);
}
