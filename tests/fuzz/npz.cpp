// An input is a ZIP archive. One that starts as a .npy file does is put in sound archives instead,
// stored and deflated, which must give what the file alone gives.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/beast/zlib/deflate_stream.hpp>

#include <drover/io/detail/npz.hpp>

#include "support/zip_file.hpp"
#include "tensor_files.hpp"

namespace fuzz {
namespace {

std::string deflated(std::string_view bytes, int level) {
  namespace zlib = boost::beast::zlib;
  zlib::deflate_stream deflater;
  deflater.reset(level, 12, 3, zlib::Strategy::normal);
  std::string packed((2 * bytes.size()) + 64, '\0');
  zlib::z_params stream{};
  stream.next_in = bytes.data();
  stream.avail_in = bytes.size();
  stream.next_out = packed.data();
  stream.avail_out = packed.size();
  boost::beast::error_code outcome;
  deflater.write(stream, zlib::Flush::finish, outcome);
  require(outcome == zlib::error::end_of_stream, "the input can be deflated");
  packed.resize(stream.total_out);
  return packed;
}

/// The elements of an archive's array, if they load.
std::optional<std::string> load(const tensor_file& file, std::string_view name) {
  try {
    const stored_tensor& tensor = file.named(name);
    require(tensor.bytes == dense_bytes(tensor.type, tensor.sizes), "the size suits the shape");
    require(tensor.bytes / 1032 <= file.size(), "an array is no larger than deflate allows");
    std::string elements(tensor.bytes, '\0');
    read_elements(file, tensor, reinterpret_cast<std::byte*>(elements.data()));
    return elements;
  } catch (const drover::file_error& e) {
    check_refusal(e.what());
    return std::nullopt;
  }
}

void check_archive(std::string_view bytes) {
  const zip::archive archive{
      .size = bytes.size(), .read = [&](std::size_t at, std::span<std::byte> out) {
        require(at <= bytes.size() && out.size() <= bytes.size() - at, "reads stay in the file");
        std::ranges::copy(std::as_bytes(std::span(bytes.substr(at, out.size()))), out.begin());
      }};
  file_index index;
  try {
    index = npz::parse(bytes, archive);
  } catch (const drover::error& e) {
    return check_refusal(e.what());
  }
  const tensor_file file(file_of(bytes));
  for (const stored_tensor& tensor : index.tensors) {
    const auto elements = load(file, tensor.name);
    if (elements && tensor.member->method == zip_member::stored) {
      require(*elements == expected_elements(bytes, tensor), "the elements are the file's");
    }
  }
}

void check_member(std::string_view bytes) {
  std::optional<std::string> expected;
  try {
    expected = expected_elements(bytes, parse_header(bytes, bytes.size()).tensors.at(0));
  } catch (const drover::error& e) {
    check_refusal(e.what());
  }
  const std::string contents(bytes);
  const auto level = static_cast<int>(bytes.size() % 10);
  const tensor_file file(file_of(support::zip_file(
      {{.name = "stored.npy", .contents = contents},
       {.name = "deflated.npy", .contents = contents, .packed = deflated(bytes, level)}},
      bytes.size() % 3 == 0)));
  require(load(file, "stored") == expected, "a stored member is read as its file is");
  require(load(file, "deflated") == expected, "a deflated member is read as its file is");
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string turned = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 4)}";
  const std::vector<std::string> arrays{
      npy::make_header(drover::dtype::uint8, {3000}) + filler(3000),
      npy::make_header(drover::dtype::boolean, {0}),
      concat(npy::magic, '\1', '\0', little_endian_bytes(turned.size(), 2), turned, filler(48))};
  std::vector<std::string> all = arrays;
  for (const std::string& array : arrays) {
    for (const bool wide : {false, true}) {
      all.push_back(
          support::zip_file({{.name = "a.npy", .contents = array},
                             {.name = "b.npy", .contents = array, .packed = deflated(array, 6)}},
                            wide));
    }
  }
  return all;
}

void test(std::string_view input) {
  if (npz::matches(input)) return check_archive(input);
  if (npy::matches(input)) check_member(input);
}

}  // namespace fuzz
