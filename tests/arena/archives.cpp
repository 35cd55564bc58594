// .npz archives made by hand. Those that NumPy makes are in python_formats.cpp.

#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include <drover/io/detail/npy.hpp>

#include "helpers.hpp"
#include "support/zip_file.hpp"

using namespace arena_tests;
using drover::detail::little_endian_bytes;
using support::zip_file;

namespace {

std::string array_of(const ints& values) {
  return drover::detail::npy::make_header(dtype::int32, {std::ssize(values)}) + bytes_of(values);
}

/// A deflate stream of one block, which holds `bytes` as they are.
std::string one_block(const std::string& bytes) {
  return concat('\1', little_endian_bytes(bytes.size(), 2), little_endian_bytes(~bytes.size(), 2),
                bytes);
}

std::string two_arrays(bool wide) {
  return zip_file(
      {{.name = "a.npy", .contents = array_of({1, 2})},
       {.name = "b.npy", .contents = array_of({3}), .packed = one_block(array_of({3}))}},
      wide);
}

}  // namespace

TEST_CASE("an archive's arrays are named as NumPy names them, and an archiver's extras are left") {
  const support::scratch dir;
  const auto path = dir.write("x", zip_file({{.name = "set/", .contents = ""},
                                             {.name = "set/a.b.npy", .contents = array_of({1})},
                                             {.name = "__MACOSX/set/._a.b.npy", .contents = "?"},
                                             {.name = "bare", .contents = array_of({2})}}));
  const auto all = drover::arena().load_all(path).tensors;
  CHECK(all.size() == 2);
  CHECK(elements(all.at("set/a.b")) == ints{1});
  CHECK(elements(all.at("bare")) == ints{2});
  CHECK(drover::arena().load_all(dir.write("none", zip_file({}))).tensors.empty());
}

TEST_CASE("a member that cannot be read is refused before any allocation, and the others load") {
  const std::string sound = array_of({1, 2, 3});
  const std::string huge = drover::detail::npy::make_header(dtype::uint8, {1'000'000'000'000});
  const auto [member, cause] = GENERATE_REF(values<std::pair<support::zipped, const char*>>({
      {{.name = "x.npy", .contents = huge, .claimed_bytes = huge.size() + 1'000'000'000'000},
       "claims to hold"},
      {{.name = "x.npy",
        .contents = huge,
        .packed = one_block(huge),
        .claimed_bytes = huge.size() + 1'000'000'000'000},
       "claims to hold"},
      {{.name = "x.npy", .contents = huge, .packed = one_block(huge)}, "ends early"},
      {{.name = "x.npy", .contents = sound + "more"}, "4 bytes after"},
      {{.name = "x.npy", .contents = sound, .packed = one_block("\x93NUM")}, "less than it claims"},
      {{.name = "x.npy", .contents = sound, .packed = "\7"}, "cannot be unpacked"},
      {{.name = "x.npy", .contents = sound, .method = 12}, "method 12"},
      {{.name = "x.npy", .contents = sound, .flags = 1}, "encrypted"},
      {{.name = "x.npy", .contents = npy_file("'<U1'", "(1,)", "text")}, "return_inverse"},
      {{.name = "x", .contents = "{}"}, "not a .npy array"},
  }));
  const support::scratch dir;
  const auto path = dir.write("x", zip_file({{.name = "y.npy", .contents = sound}, member}, true));
  CHECK_THAT(complaint(path), ContainsSubstring(R"(member "x")") && ContainsSubstring(cause) &&
                                  ContainsSubstring("by name"));
  CHECK(elements(drover::arena().load(path, "y")) == ints{1, 2, 3});
}

TEST_CASE("an inconsistent archive is refused with its cause") {
  const support::zipped a{.name = "a.npy", .contents = array_of({1})};
  const std::string inner = zip_file({a});
  const auto [bytes, cause] = GENERATE_REF(values<std::pair<std::string, const char*>>({
      {zip_file({a, a}), "two members named \"a\""},
      {inner + inner, "not where it should be"},
      {zip_file({{.name = "b", .contents = inner},
                 {.name = a.name, .contents = a.contents, .claimed_offset = 31}}),
       "overlaps"},
      {zip_file({a, {.name = "b", .contents = "", .claimed_offset = UINT64_MAX}}, true),
       "ends early"},
      {zip_file({{.name = a.name, .contents = a.contents, .claimed_offset = 1}}), "more than once"},
  }));
  const support::scratch dir;
  CHECK_THAT(complaint(dir.write("x", bytes)), ContainsSubstring(cause));
}

TEST_CASE("a ZIP directory's length is limited even in a file that is long enough") {
  const support::scratch dir;
  const auto path = dir.write("x", "PK\3\4");
  std::filesystem::resize_file(path, 100'000'001);
  std::ofstream(path, std::ios::app)
      << "PK\5\6" << little_endian_bytes(0, 8) << little_endian_bytes(100'000'001, 10);
  CHECK_THAT(complaint(path), ContainsSubstring("over the limit"));
}

TEST_CASE("an archive that is cut or has a byte changed is refused, or loads as it was") {
  const std::string whole = two_arrays(GENERATE(false, true));
  const support::scratch dir;
  int by_crc = 0;
  for (std::size_t at = 0; at != whole.size(); ++at) {
    CAPTURE(at);
    REQUIRE_THAT(complaint(dir.write(concat("cut", at), whole.substr(0, at))),
                 ContainsSubstring(at >= 4 ? "ends early" : "cannot load"));
    std::string changed = whole;
    ++changed[at];
    try {
      const auto all = drover::arena().load_all(dir.write(concat("changed", at), changed)).tensors;
      REQUIRE(all.size() == 2);
      REQUIRE(elements(all.at("a")) == ints{1, 2});
      REQUIRE(elements(all.at("b")) == ints{3});
    } catch (const drover::file_error& e) {
      by_crc += std::string(e.what()).find("CRC") != std::string::npos ? 1 : 0;
    }
  }
  CHECK(by_crc >= 20);  // twelve bytes of elements, and two CRCs
}

TEST_CASE("a stored member is mapped where it lies, once its CRC is checked") {
  std::string file = zip_file({{.name = "xy.npy", .contents = array_of({1, 2})}});
  const support::scratch dir;
  const drover::arena no_room({.max_bytes = 0});
  CHECK(elements(no_room.map(dir.write("x", file))) == ints{1, 2});
  ++file.at(file.find("PK\1\2") - 1);
  CHECK_THROWS_WITH(no_room.map(dir.write("x", file)), ContainsSubstring("CRC"));
}
