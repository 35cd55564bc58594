// An input is a .npy file, or a file of another kind that must be named in the refusal. One that
// starts with "{" is only a header's dictionary, and is given the length and data that suit it.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tensor_files.hpp"

namespace fuzz {
namespace {

void check_npy(std::string_view bytes) {
  const auto index = check_file(bytes);
  if (!index || !npy::matches(bytes)) return;
  const stored_tensor& read = index->tensors.at(0);
  const std::string header = npy::make_header(read.type, read.sizes);
  const stored_tensor again = parse_header(header, header.size() + read.bytes).tensors.at(0);
  require(again.type == read.type && again.sizes == read.sizes && !again.fortran_order &&
              !again.big_endian && again.offset % 64 == 0,
          "what was read can be written and read again");
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all{"{'descr': '>c8', 'fortran_order': True, 'shape': (2, 3, 4), }",
                               R"({u"shape": (3L, 70), "descr": "|b1", "fortran_order": True})"};
  for (std::size_t i = 0; i != dtype_count; ++i) {
    if (npy::type_codes.at(i).empty()) continue;
    const auto type = static_cast<drover::dtype>(i);
    const drover::shape sizes(i % 4, 2);
    all.push_back(npy::make_header(type, sizes) + filler(dense_bytes(type, sizes)));
  }
  for (const foreign_format& format : foreign_formats) {
    all.push_back(concat(std::string(format.at, ' '), format.magic, format.hint));
  }
  return all;
}

void test(std::string_view input) {
  if (!input.starts_with('{')) return check_npy(input);
  std::size_t data = 0;
  try {
    const stored_tensor tensor = npy::dictionary_parser(input).parse();
    data = dense_bytes(tensor.type, tensor.sizes);
  } catch (const drover::error& e) {
    return check_refusal(e.what());
  }
  check_npy(concat(npy::magic, '\2', '\0', little_endian_bytes(input.size(), 4), input,
                   filler(data <= 4096 ? data : 0)));
}

}  // namespace fuzz
