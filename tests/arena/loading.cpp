// Loading and mapping sound files, and naming files of other kinds.

#include <filesystem>
#include <string>
#include <utility>

#include <drover/io/detail/npy.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/mapping.hpp>

#include "helpers.hpp"
#include "support/zip_file.hpp"

using namespace arena_tests;
using namespace std::string_literals;

TEST_CASE("a file's only tensor needs no name, and any other does") {
  const support::scratch dir;
  const drover::arena arena;
  drover::save_safetensors(dir / "one", {{"x", counting({2})}});
  drover::save_safetensors(dir / "two", {{"x", counting({2})}, {"y", ints{7}}}, {{"by", "mé\n"}});

  CHECK(elements(arena.load(dir / "one")) == ints{0, 1});
  CHECK(elements(arena.load(dir / "two", "y")) == ints{7});
  CHECK_THROWS_WITH(arena.load(dir / "two"), ContainsSubstring(R"(2 tensors ("x", "y"))"));
  CHECK_THROWS_WITH(arena.load(dir / "two", "z"), ContainsSubstring(R"(no tensor named "z")"));
  const auto all = arena.load_all(dir / "two");
  CHECK(all.tensors.size() == 2);
  CHECK(all.metadata == drover::metadata{{"by", "mé\n"}});

  drover::save_npy(dir / "prices.npy", ints{3});
  CHECK(arena.load_all(dir / "prices.npy").tensors.at("prices").item<int>() == 3);
}

TEST_CASE("a .npy header is read however its writer spelled it") {
  const std::string dictionary =
      GENERATE(as<std::string>(), "{'descr': '<i4', 'fortran_order': False, 'shape': (1L, 2L), }\n",
               R"({"shape":(1,2),"descr":"=i4","fortran_order":False})",
               "{ u'fortran_order' : True,\n\tu'descr': u'i4', u'shape': ( 1 , 2 , ) }   ");
  const support::scratch dir;
  const auto tensor =
      drover::arena().load(dir.write("x", npy_file(dictionary, bytes_of(ints{5, 6}))));
  CHECK(tensor.shape() == shape{1, 2});
  CHECK(elements(tensor) == ints{5, 6});
}

TEST_CASE("unaligned data is loaded aligned, and copied by map, which says so") {
  std::string json = concat(" {", entry("wide", "F64", "[1]", "[3,11]"), ',',
                            entry("bytes", "U8", "[3]", "[0,3]"), '}');
  json.resize(GENERATE(256U, 257U), ' ');
  const support::scratch dir;
  const auto path = dir.write("x", safetensors_file(json, "abc" + bytes_of(std::vector{2.5})));
  const drover::arena arena;

  const auto wide = arena.load(path, "wide");
  CHECK(reinterpret_cast<std::uintptr_t>(wide.data()) % 256 == 0);
  CHECK(wide.item<double>() == 2.5);

  const drover::arena no_room({.max_bytes = 0});
  CHECK(bytes_of(no_room.map(path, "bytes")) == "abc");
  CHECK_THROWS_AS(no_room.map(path, "wide"), drover::out_of_memory);
  CHECK_THROWS_WITH(no_room.map_all(path), ContainsSubstring("not aligned, so map() has to copy"));

  const drover::arena copies;
  standard_error said;
  const auto all = copies.map_all(path).tensors;
  CHECK(said.text() == concat(R"(drover: "wide" in ")", path.native(),
                              "\" is not aligned, so map() copied it into memory (8 B). Use "
                              "load(), or load and save it once\n"));
  CHECK(all.at("wide").item<double>() == 2.5);
  CHECK(copies.used_bytes() == drover::detail::page_size());
}

TEST_CASE("any byte but zero loads as true") {
  const support::scratch dir;
  const auto path = dir.write("x", npy_file("'|b1'", "(4,)", "\0\1\2\xff"s));
  CHECK(bytes_of(drover::arena().load(path)) == "\0\1\1\1"s);
  standard_error said;
  CHECK(bytes_of(drover::arena().map(path)) == "\0\1\1\1"s);
  CHECK_THAT(said.text(), ContainsSubstring("neither 0 nor 1"));
}

TEST_CASE("what drover does not know in a safetensors file leaves the rest readable") {
  const support::scratch dir;
  const auto path = dir.write(
      "x",
      safetensors_file(concat(R"({"__metadata__":null,)", entry("q", "F8_E4M3", "[2]", "[0,2]"),
                              R"(,"b":{"later":{"shape":[[-1.5]]},"dtype":"U8","shape":[],)",
                              R"("data_offsets":[2,3]}})"),
                       "abc"));
  CHECK(bytes_of(drover::arena().load(path, "b")) == "c");
  CHECK_THROWS_WITH(drover::arena().load_all(path),
                    ContainsSubstring("F8_E4M3") && ContainsSubstring("bfloat16"));
}

TEST_CASE("a pipe is loaded like a file") {
  const auto through_pipe = [](const std::string& bytes) {
    auto ends = drover::detail::make_pipe();
    REQUIRE(drover::detail::write_all(ends.write.get(), bytes));
    ends.write = {};
    return drover::arena().load(concat("/dev/fd/", ends.read.get()));
  };
  const std::string file = npy_file("'<i4'", "(500,)", bytes_of(counting({500})));
  CHECK(elements(through_pipe(file)) == elements(counting({500})));
  CHECK(through_pipe(support::zip_file({{.name = "x.npy", .contents = file}})).numel() == 500);
  CHECK_THROWS_WITH(through_pipe(file.substr(0, 1500)), ContainsSubstring("ends early"));
  CHECK_THROWS_WITH(through_pipe(std::string(2000, '1')), ContainsSubstring("CSV"));
}

TEST_CASE("a file larger than RAM is refused by load, and mapped by map") {
  const auto rows =
      static_cast<std::int64_t>(drover::detail::memory_gauge().read().total) / mib + 1;
  const support::scratch dir;
  const std::string header = drover::detail::npy::make_header(dtype::int16, {rows, mib});
  const auto path = dir.write("sparse.npy", header);
  std::filesystem::resize_file(path, header.size() + static_cast<std::size_t>(rows * mib * 2) - 2);
  std::ofstream(path, std::ios::app) << "\x07\x01";

  const drover::arena arena;
  CHECK_THROWS_AS(arena.load(path), drover::out_of_memory);
  CHECK_THROWS_WITH(arena.load(path), ContainsSubstring("arena.map()"));
  const auto tensor = arena.map(path);
  CHECK(tensor[rows - 1][mib - 1].item<std::int16_t>() == 0x107);
  CHECK(arena.used_bytes() == 0);
}

TEST_CASE("mapped tensors share a descriptor, and survive a save over their file") {
  const support::scratch dir;
  drover::save_safetensors(dir / "x", {{"a", std::vector<std::uint8_t>{1, 2, 3}},
                                       {"b", ints{4, 5}},
                                       {"c", std::vector{6.0}},
                                       {"none", ints{}}});
  const auto before = support::entries_in("/proc/self/fd");
  const auto mapped = drover::arena().map_all(dir / "x").tensors;
  CHECK(support::entries_in("/proc/self/fd") == before + 1);
  drover::save_npy(dir / "x", mapped.at("b")[1]);
  CHECK(elements(mapped.at("b")) == ints{4, 5});
  CHECK(mapped.at("c").item<double>() == 6.0);
  CHECK(drover::arena().load(dir / "x").item<int>() == 5);
}

TEST_CASE("a path that is no file gives a file_error") {
  const support::scratch dir;
  const drover::arena arena;
  CHECK_THROWS_WITH(arena.load(dir.path()), ContainsSubstring("is a folder"));
  try {
    static_cast<void>(arena.load(dir / "absent.npy"));
    FAIL("loaded");
  } catch (const drover::file_error& e) {
    CHECK(e.path() == dir / "absent.npy");
    CHECK(e.code() == std::errc::no_such_file_or_directory);
    CHECK_THAT(e.what(), ContainsSubstring("absent.npy"));
  }
}

TEST_CASE("a file of another kind is named, with a way to convert it") {
  struct sample {
    std::string bytes;
    const char* kind;
    const char* remedy;
  };
  const sample file = GENERATE(values<sample>({
      {"", "empty", "again"},
      {"a,b\n1,2\n", "CSV", "read_csv"},
      {"\xef\xbb\xbf\"température\";b\r\n1,5;2\r\n", "CSV", "read_csv"},
      {"\xff\xfe"
       "1\0,\0"
       "2\0"s,
       "CSV", "read_csv"},
      {R"({"data":{"x":[1,2]}})", "JSON", "json.load"},
      {"<!DOCTYPE html><title>Sign in</title>", "web page", "Download"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS", "git lfs pull"},
      {"\x89HDF\r\n\x1a\n\0\0"s, "HDF5", "h5py"},
      {"PAR1\x15\x04", "Parquet", "read_parquet"},
      {"MATLAB 5.0 MAT-file, Platform", "MATLAB", "loadmat"},
      {"\x89PNG\r\n\x1a\n", "PNG image", "PIL"},
      {"\xff\xd8\xff\xe0", "JPEG image", "PIL"},
      {"\0\0\x08\x03\0\0\xea\x60"s, "IDX", "idx2numpy"},
      {"\xef\xbf\xbdNUMPY\1\0v\0{'descr'"s, "handled as text", "binary mode"},
      {bytes_of(std::vector{1.0F, 2.0F, 3.0F}), "unknown kind", "numpy.fromfile"},
  }));
  const support::scratch dir;
  CHECK_THROWS_WITH(drover::arena().load(dir.write("x.npy", file.bytes)),
                    ContainsSubstring(file.kind) && ContainsSubstring(file.remedy));
}
