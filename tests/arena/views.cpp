// Element types, layouts and ragged tensors.

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "helpers.hpp"

using namespace arena_tests;

namespace {

template <class Tensor>
concept lends_values = requires(Tensor&& t) { std::forward<Tensor>(t).template values<float>(); };

static_assert(lends_values<drover::shared_tensor&> && lends_values<drover::tensor_ref>);
static_assert(!lends_values<drover::shared_tensor> && !lends_values<drover::writable_tensor>);
static_assert(!std::is_convertible_v<drover::shared_tensor, drover::mutable_tensor_ref>);

/// Checks every value of a 16-bit format against its definition, and every tie between two.
template <class Half>
void check_format(int fraction_bits, int bias) {
  const auto widen = [](int bits) -> float {
    return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
  };
  const auto narrow = [](float value) -> int { return std::bit_cast<std::uint16_t>(Half(value)); };
  const int one = 1 << fraction_bits;
  const auto defined = [&](int bits) {
    const int exponent = bits / one;
    return std::ldexp((bits % one) + (exponent > 0 ? one : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  };
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const int infinite = 0x8000 - one;

  ints wrong;
  for (int bits = 0; bits != infinite; ++bits) {
    const auto value = static_cast<float>(defined(bits));
    const auto tie = static_cast<float>((defined(bits) + defined(bits + 1)) / 2);
    if (widen(bits) != value || widen(bits + 0x8000) != -value || narrow(value) != bits ||
        narrow(-value) != bits + 0x8000 || narrow(tie) != bits + (bits % 2) ||
        narrow(std::nextafter(tie, 0.0F)) != bits ||
        narrow(std::nextafter(tie, infinity)) != bits + 1) {
      wrong.push_back(bits);
    }
  }
  CAPTURE(wrong);
  CHECK(wrong.empty());
  CHECK(widen(infinite) == infinity);
  CHECK(narrow(infinity) == infinite);
  CHECK(std::isnan(widen(narrow(std::bit_cast<float>(0x7f800001U)))));
  CHECK(std::isnan(widen(narrow(std::bit_cast<float>(0xffffffffU)))));
}

}  // namespace

TEST_CASE("float16 holds every value and rounds to nearest even") {
  check_format<drover::float16>(10, 15);
}

TEST_CASE("bfloat16 holds every value and rounds to nearest even") {
  check_format<drover::bfloat16>(7, 127);
}

TEST_CASE("views pick the right elements and copy none") {
  const auto t = counting({3, 4});
  CHECK(elements(t[1]) == ints{4, 5, 6, 7});
  CHECK(elements(t.select(-1, 2)) == ints{2, 6, 10});
  CHECK(elements(t.slice(1, 1, 4, 2)) == ints{1, 3, 5, 7, 9, 11});
  CHECK(elements(t.slice(0, 1, 3).transpose(0, 1)) == ints{4, 8, 5, 9, 6, 10, 7, 11});
  CHECK(t.slice(0, 3, 3).shape() == shape{0, 4});
  CHECK(t.slice(0, 1, 3).reshape({-1, 2}).shape() == shape{4, 2});
  CHECK(t.slice(0, 1, 3).reshape({-1})[0].item<int>() == 4);
  CHECK(t[2].data() == t.data() + (8 * sizeof(int)));
  CHECK(t.view<int, 2>()(2, 1) == 9);
  CHECK(t.slice(0, 0, 2).is_contiguous());
  CHECK_FALSE(t.slice(1, 0, 2).is_contiguous());
}

TEST_CASE("unfold slides a window along a dimension") {
  const auto series = counting({5, 2});
  const auto windows = series.unfold(0, 3, 2);
  CHECK(windows.shape() == shape{2, 2, 3});
  CHECK(windows.data() == series.data());
  CHECK(elements(windows.transpose(1, 2)) == ints{0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9});
  CHECK(series.unfold(0, 5, INT64_MAX).shape() == shape{1, 2, 5});
  CHECK_THROWS_WITH(series.unfold(0, 6), ContainsSubstring("windows of 6"));
  CHECK_THROWS_AS(series.unfold(0, 2, 0), drover::error);
}

TEST_CASE("as_strided cannot leave the tensor that it is given") {
  const auto middle = counting({12}).slice(0, 3, 9);
  CHECK(elements(middle.as_strided({2, 2}, {3, 0}, 2)) == ints{5, 5, 8, 8});
  CHECK(middle.as_strided({0}, {1}, INT64_MAX).numel() == 0);
  CHECK_THROWS_WITH(middle.as_strided({2}, {4}, 2), ContainsSubstring("needs 7 elements"));
  CHECK_THROWS_AS(middle.as_strided({2}, {-1}, 3), drover::error);
  CHECK_THROWS_AS(middle.as_strided({2}, {1}, -1), drover::error);
  CHECK_THROWS_AS(middle.as_strided({2}, {1, 1}), drover::error);
  CHECK_THROWS_AS(middle.as_strided({3}, {INT64_MAX}), drover::error);
  CHECK_THROWS_AS(middle.slice(0, 0, 6, 2).as_strided({2}, {1}), drover::error);
}

TEST_CASE("copying any chain of views gives what indexing it gives") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable
  const auto below = [&](std::int64_t n) { return static_cast<std::int64_t>(random()) % n; };
  const auto whole = counting({5, 6, 7});
  for (int round = 0; round != 300; ++round) {
    auto t = whole;
    for (int step = 0; step != 3; ++step) {
      const int dim = static_cast<int>(below(3));
      const std::int64_t begin = below(t.size(dim));
      t = t.slice(dim, begin, begin + 1 + below(t.size(dim) - begin), 1 + below(2))
              .transpose(dim, static_cast<int>(below(3)));
    }
    ints indexed;
    const auto at = t.view<int, 3>();
    for (std::int64_t i = 0; i != t.numel(); ++i) {
      indexed.push_back(at(i / t.size(2) / t.size(1), i / t.size(2) % t.size(1), i % t.size(2)));
    }
    REQUIRE(elements(t) == indexed);
  }
}

TEST_CASE("a bad view says what is wrong") {
  const auto t = counting({3, 4});
  const auto column = t.select(1, 0);
  CHECK_THROWS_WITH(t[3], ContainsSubstring("index 3") && ContainsSubstring("[3, 4]"));
  CHECK_THROWS_WITH(t.size(2), ContainsSubstring("no dimension 2"));
  CHECK_THROWS_WITH(t.slice(0, 2, 1), ContainsSubstring("begin <= end"));
  CHECK_THROWS_WITH(t.reshape({5, -1}), ContainsSubstring("must stay 12"));
  CHECK_THROWS_WITH(t.values<float>(), ContainsSubstring("float32") && ContainsSubstring("int32"));
  CHECK_THROWS_WITH(t.item<int>(), ContainsSubstring("one element"));
  CHECK_THROWS_WITH(column.values<int>(), ContainsSubstring("contiguous"));
  CHECK_THROWS_WITH(column.reshape({3, 1}), ContainsSubstring("arena.copy()"));
}

TEST_CASE("a ragged tensor is built from rows, lengths or offsets") {
  using drover::ragged_tensor;
  const drover::arena arena;
  const auto values = counting({5});
  const auto ragged =
      GENERATE_REF(ragged_tensor::from_rows(arena, std::vector<ints>{{0, 1}, {}, {2, 3, 4}}),
                   ragged_tensor::from_lengths(arena, values, std::vector<std::uint8_t>{2, 0, 3}),
                   ragged_tensor(values, arena.copy(std::vector<std::int64_t>{0, 2, 2, 5})));
  CHECK(ragged.size() == 3);
  CHECK(ragged.length(1) == 0);
  CHECK(ragged.max_length() == 3);
  CHECK(elements(ragged[2]) == ints{2, 3, 4});
  CHECK(ragged[0].data() == ragged.values().data());
  CHECK_THROWS_WITH(ragged[3], ContainsSubstring("3 rows"));
}

TEST_CASE("ragged rows may have features, and there may be none") {
  const drover::arena arena;
  const auto rows = std::vector{counting({1, 2}), counting({2, 2}).transpose(0, 1)};
  const auto ragged = drover::ragged_tensor::from_rows(arena, rows);
  CHECK(ragged.values().shape() == shape{3, 2});
  CHECK(elements(ragged[1]) == ints{0, 2, 1, 3});
  CHECK(drover::ragged_tensor::from_rows(arena, std::vector<ints>{}).size() == 0);
  const drover::ragged_tensor none;
  CHECK(drover::ragged_tensor(none.values(), none.offsets()).size() == 0);
}

TEST_CASE("a ragged tensor refuses rows that do not tile its values") {
  using drover::ragged_tensor;
  const drover::arena arena;
  const auto values = counting({5});
  const auto with = [&](const std::vector<std::int64_t>& offsets) {
    return ragged_tensor(values, arena.copy(offsets));
  };
  CHECK_THROWS_WITH(with({0, 2, 6}), ContainsSubstring("from 0 to 6"));
  CHECK_THROWS_WITH(with({1, 5}), ContainsSubstring("from 1 to 5"));
  CHECK_THROWS_WITH(with({0, 9, 5}), ContainsSubstring("row 1 runs from 9 to 5"));
  CHECK_THROWS_WITH(with({}), ContainsSubstring("[rows + 1]"));
  CHECK_THROWS_WITH(ragged_tensor(values, counting({6})), ContainsSubstring("not int32"));
  CHECK_THROWS_WITH(ragged_tensor::from_lengths(arena, values, ints{2, 2}),
                    ContainsSubstring("add up to 4"));
  CHECK_THROWS_WITH(ragged_tensor::from_lengths(arena, values, ints{2, -1, 4}),
                    ContainsSubstring("row 1"));
  CHECK_THROWS_WITH(ragged_tensor::from_lengths(arena, values, std::vector{5.0}),
                    ContainsSubstring("integers"));
  CHECK_THROWS_WITH(
      ragged_tensor::from_rows(arena, std::vector{counting({1, 2}), counting({1, 3})}),
      ContainsSubstring("row 1 is int32 [1, 3]"));
}
