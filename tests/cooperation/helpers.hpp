#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/pool.hpp>
#include <drover/prefetch.hpp>

#include "pool/helpers.hpp"
#include "prefetch/helpers.hpp"

namespace cooperation_test {

using namespace pool_test;
using drover::gang;
using drover::launch;
using drover::reduction;
using drover::shared_feed;

/// An assertion for use in a task.
inline void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

/// The message of the `drover::error` that `action` throws.
template <class Action>
std::string complaint_of(Action action) {
  try {
    action();
  } catch (const drover::error& e) {
    return e.what();
  }
  return "no error";
}

using digests = std::vector<std::size_t>;

/// A hash of each batch: its samples, and its fields' shapes and bytes.
template <std::size_t Fields>
digests digests_of(drover::batch_range<drover::batch<Fields>> batches) {
  using drover::detail::shape_text;
  digests all;
  for (const auto& batch : batches) {
    std::string text = shape_text(batch.samples());
    for (std::size_t f = 0; f != Fields; ++f) {
      text += shape_text(batch[f].shape()) + helpers::bytes_of(batch[f]);
    }
    all.push_back(std::hash<std::string>{}(text));
  }
  return all;
}

}  // namespace cooperation_test
