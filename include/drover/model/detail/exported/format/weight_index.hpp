#pragma once

// Reads a .pt2 file's lists of weights, which say where in its records each one lies.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <drover/io/shape.hpp>
#include <drover/model/detail/exported/format/graph.hpp>
#include <drover/model/detail/exported/format/json.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

/// Places are counted in elements.
struct stored_weight {
  std::string name;
  enumerator type;
  shape sizes;
  shape strides;
  std::int64_t begin = 0;
  std::int64_t end = 0;  ///< after its last element; `begin` if it has none
  std::int64_t elements = 1;
  bool learns = false;

  /// Equal for two names of one tensor.
  [[nodiscard]] auto place() const { return std::tie(begin, end, type.code, sizes, strides); }
};

/// By the name of their record, and then in the order of their places.
using weight_index = std::map<std::string, std::vector<stored_weight>>;

inline stored_weight read_stored_weight(const std::string& name, const json& stated) {
  check_name(name);
  if (stated.at("use_pickle").get<bool>()) {
    fail(name, " is stored as a pickle, which drover never loads. Make it a plain tensor");
  }
  const json& tensor = stated.at("tensor_meta");
  constexpr std::int64_t strided = 7;
  if (whole_of(tensor.at("layout")) != strided) fail(name, " is sparse. Make it dense");
  const auto count = [&](const json& size) {
    const std::int64_t value = whole_of(size.at("as_int"));
    if (value < 0) fail_damaged(name, " has a negative size or stride");
    return value;
  };
  stored_weight read{.name = name,
                     .type = {.code = whole_of(tensor.at("dtype"))},
                     .sizes = {},
                     .strides = {},
                     .begin = count(tensor.at("storage_offset")),
                     .learns = tensor.at("requires_grad").get<bool>()};
  require_stored_rank(items_of(tensor.at("sizes")).size(), name);
  bool overflows = __builtin_add_overflow(read.begin, 1, &read.end);
  for (const json& each : items_of(tensor.at("sizes"))) {
    read.strides.push_back(count(tensor.at("strides").at(read.sizes.size())));
    read.sizes.push_back(count(each));
    std::int64_t reach = 0;
    overflows = overflows ||
                __builtin_mul_overflow(read.sizes.back() - 1, read.strides.back(), &reach) ||
                __builtin_add_overflow(read.end, reach, &read.end) ||
                __builtin_mul_overflow(read.elements, read.sizes.back(), &read.elements);
  }
  if (overflows) fail_damaged(name, " has an impossible shape");
  if (read.elements == 0) read.begin = read.end = 0;
  return read;
}

/// Throws `error` if the list is damaged, or has anything but plain tensors.
inline weight_index read_weight_index(std::string_view text) {
  return read_json(text, [](const json& list) {
    weight_index index;
    for (const auto& [name, stated] : fields_of(list.at("config"))) {
      index[name_of(stated.at("path_name"))].push_back(read_stored_weight(name, stated));
    }
    for (auto& [record, weights] : index) std::ranges::sort(weights, {}, &stored_weight::place);
    return index;
  });
}

}  // namespace drover::detail::exported
