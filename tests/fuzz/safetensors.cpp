// An input is a safetensors file. One that starts with "{" is a header, a newline and the data, and
// is given the length that suits it.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tensor_files.hpp"

namespace fuzz {
namespace {

/// drover builds no document from a header, so one that is built is a second opinion.
void compare_with_document(std::string_view text, const file_index& index) {
  require(text.find('\0') == std::string_view::npos, "all of the header is JSON");
  auto header = nlohmann::json::parse(text);
  const auto notes = header[safetensors::metadata_key];
  require(index.metadata == (notes.is_null() ? drover::metadata() : notes.get<drover::metadata>()),
          "the metadata is the header's");
  require(index.tensors.size() + 1 == header.size(), "every tensor is listed");
  for (const stored_tensor& tensor : index.tensors) {
    const auto& entry = header.at(tensor.name);
    const std::size_t begin = tensor.offset - safetensors::prefix_size - text.size();
    const std::string_view code = safetensors::type_codes.at(static_cast<std::size_t>(tensor.type));
    require(entry.at("dtype").get<std::string>() ==
                    (tensor.foreign_type.empty() ? code : tensor.foreign_type) &&
                entry.at("shape") == nlohmann::json(tensor.sizes) &&
                entry.at("data_offsets") == nlohmann::json::array({begin, begin + tensor.bytes}),
            "a tensor is as the header says");
  }
}

void write_again(file_index index) {
  std::erase_if(index.tensors, [](const stored_tensor& t) { return !t.foreign_type.empty(); });
  const std::string header = safetensors::make_header(index.tensors, index.metadata);
  std::size_t size = header.size();
  for (const stored_tensor& tensor : index.tensors) size += tensor.bytes;
  const file_index again = parse_header(header, size);
  const auto same = [](const stored_tensor& a, const stored_tensor& b) {
    return a.name == b.name && a.type == b.type && a.sizes == b.sizes;
  };
  require(again.metadata == index.metadata &&
              std::ranges::is_permutation(again.tensors, index.tensors, same),
          "what was read can be written and read again");
}

void check_safetensors(std::string_view bytes) {
  const auto index = check_file(bytes);
  if (!index || npy::matches(bytes)) return;
  const std::string_view header = bytes.substr(0, header_size(bytes, bytes.size()));
  compare_with_document(header.substr(safetensors::prefix_size), *index);
  write_again(*index);
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all{
      R"({"__metadata__":null,"a":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[0,2],)"
      R"("more":[{"x":-1.5e3},true]}})"
      "\nab"};
  for (std::size_t i = 0; i != dtype_count; ++i) {
    if (safetensors::type_codes.at(i).empty()) continue;
    std::vector<stored_tensor> tensors(1 + (i % 3));
    std::size_t bytes = 0;
    for (std::size_t t = 0; t != tensors.size(); ++t) {
      tensors[t].name = concat("é\"", t);
      tensors[t].type = static_cast<drover::dtype>(i);
      tensors[t].sizes.assign(t, static_cast<int>(i % 4));
      bytes += dense_bytes(tensors[t].type, tensors[t].sizes);
    }
    const std::string header = safetensors::make_header(
        tensors, i % 2 ? drover::metadata{{"k", "v"}} : drover::metadata{});
    all.push_back(header + filler(bytes));
    all.push_back(concat(header.substr(safetensors::prefix_size), '\n', filler(bytes)));
  }
  return all;
}

void test(std::string_view input) {
  if (!input.starts_with('{')) return check_safetensors(input);
  const std::size_t end = std::min(input.find('\n'), input.size());
  check_safetensors(concat(little_endian_bytes(end, safetensors::prefix_size), input.substr(0, end),
                           input.substr(std::min(end + 1, input.size()))));
}

}  // namespace fuzz
