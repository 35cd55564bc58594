#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/prefetch.hpp>

#include "prefetch/helpers.hpp"

using namespace helpers;
using Catch::Matchers::ContainsSubstring;
using drover::cast;
using drover::gaussian_noise;
using drover::normalize;
using drover::rows;

namespace {

/// Turns labels into rows of three, which need more room than they did.
struct one_hot {
  static void describe(std::span<drover::field> fields) { fields[0].sample_shape = {3}; }
  void operator()(drover::field_refs batch, drover::generator& /*random*/) const {
    const indices labels = elements<std::int64_t>(batch[0]);
    batch[0] = {batch[0].data(), drover::dtype::int64, {batch[0].size(0), 3}};
    std::ranges::fill(batch[0].values<std::int64_t>(), 0);
    const auto cells = batch[0].view<std::int64_t, 2>();
    for (std::size_t i = 0; i != labels.size(); ++i) cells(i, labels[i]) = 1;
  }
};

}  // namespace

TEST_CASE("a cast widens or narrows its field and spares the others") {
  const std::int64_t size = GENERATE(1, 255, 256, 257, 1000);
  const auto [wide, narrow, untouched] =
      whole(rows(counting<std::int16_t>({size}), counting<double>({size}), count_up(0, size)),
            cast<std::int64_t>{0}, cast<drover::float16>{1}, cast<float>{1});
  CHECK(elements<std::int64_t>(wide) == count_up(0, size));
  CHECK(bytes_of(narrow) == bytes_of(counting<float>({size})));
  CHECK(elements<std::int64_t>(untouched) == count_up(0, size));
}

TEST_CASE("a cast to an integer truncates and saturates") {
  using limits = std::numeric_limits<std::int64_t>;
  const std::vector<float> values{2.9F, -2.9F, 0x1p63F, -1e30F, std::nanf("")};
  CHECK(elements<std::int64_t>(whole(rows(values), cast<std::int64_t>{})[0]) ==
        indices{2, -2, limits::max(), limits::min(), 0});
}

TEST_CASE("normalize works along any dimension") {
  const std::int64_t width = GENERATE(1, 5, 101);
  const int dim = GENERATE(0, 1, -1);
  const drover::shape sample{3, 2, width};
  const auto axis = static_cast<std::size_t>(dim < 0 ? 2 : dim);
  normalize step{.mean = {}, .stddev = {}, .dim = dim};
  for (int channel = 0; channel != sample[axis]; ++channel) {
    step.mean.push_back(10 * channel);
    step.stddev.push_back(channel + 3);
  }
  const auto found = elements<float>(whole(rows(counting<float>({37, 3, 2, width})), step)[0]);
  std::vector<float> expected;
  for (std::int64_t i = 0; i != std::ssize(found); ++i) {
    const std::int64_t channel = i / drover::detail::dense_strides(sample)[axis] % sample[axis];
    expected.push_back(static_cast<float>(i - 10 * channel) / static_cast<float>(channel + 3));
  }
  CHECK(found == expected);
}

TEST_CASE("transforms run in the order given") {
  const auto negate = [](drover::field_refs batch, drover::generator& /*random*/) {
    for (double& value : batch[0].values<double>()) value = -value;
  };
  const auto [values] = whole(rows(std::vector<std::uint8_t>{0, 100, 200}), cast<double>{},
                              normalize{.mean = {50}, .stddev = {25}}, negate);
  CHECK(elements<double>(values) == std::vector<double>{2, -2, -6});
}

TEST_CASE("a transform may crop a field, or grow it into room that it asked for") {
  const auto crop = [](drover::field_refs batch, drover::generator& /*random*/) {
    batch[0] = batch[0].slice(1, 1, 3);
  };
  CHECK(elements<std::int64_t>(whole(rows(counting<std::int64_t>({2, 4})), crop)[0]) ==
        indices{1, 2, 5, 6});
  CHECK(elements<std::int64_t>(whole(rows(indices{2, 0}), one_hot{})[0]) ==
        indices{0, 0, 1, 1, 0, 0});

  const auto grow = [](drover::field_refs batch, drover::generator& /*random*/) {
    batch[0] = {batch[0].data(), drover::dtype::int64, {2, 3}};
  };
  const auto drop = [](drover::field_refs batch, drover::generator& /*random*/) {
    batch[0] = batch[0].slice(0, 0, 1);
  };
  CHECK_THROWS_WITH(whole(rows(indices{2, 0}), grow), ContainsSubstring("beyond its room"));
  CHECK_THROWS_WITH(whole(rows(indices{2, 0}), drop), ContainsSubstring("first dimension"));
}

TEST_CASE("noise is added to every floating-point type, independently for each field") {
  const std::vector<float> fives(20000, 5);
  const auto batch = whole(rows(fives, fives, fives), cast<double>{1}, cast<drover::float16>{2},
                           gaussian_noise{0, 0.5}, gaussian_noise{1, 0.5}, gaussian_noise{2, 0.5},
                           cast<float>{1}, cast<float>{2});
  for (std::size_t f = 0; f != 3; ++f) {
    const auto own = batch[f].values<float>();
    const auto next = batch[(f + 1) % 3].values<float>();
    float variance = 0;
    float covariance = 0;
    for (std::size_t i = 0; i != own.size(); ++i) {
      variance += (own[i] - 5) * (own[i] - 5) / 20000;
      covariance += (own[i] - 5) * (next[i] - 5) / 20000;
    }
    CHECK(std::abs(variance - 0.25F) < 0.01F);  // four standard errors
    CHECK(std::abs(covariance) < 0.007F);
  }
}

TEST_CASE("a transform may point one field into another") {
  const auto next_token = [](drover::field_refs batch, drover::generator& /*random*/) {
    batch[1] = batch[0].slice(1, 1, 3);
    batch[0] = batch[0].slice(1, 0, 2);
  };
  const auto tokens = counting<float>({2, 3});
  drover::prefetch_queue batches{rows(tokens, tokens), {.batch_size = 2}, next_token};
  std::vector<float> seen;
  for (auto [inputs, targets] : batches.epoch(0)) {
    std::ranges::copy(inputs.values<float>(), std::back_inserter(seen));
    std::ranges::copy(targets.values<float>(), std::back_inserter(seen));
  }
  CHECK(seen == std::vector<float>{0, 1, 3, 4, 1, 2, 4, 5});
}

TEST_CASE("a transform that does not suit its field is refused when the queue is made") {
  const auto make = [](const auto& transform) {
    return drover::prefetch_queue{
        rows(counting<float>({2, 3}), indices(2), std::vector<std::complex<float>>(2)),
        {},
        transform};
  };
  CHECK_THROWS_WITH(make(cast<float>{3}), ContainsSubstring("field 3, but the source has 3"));
  CHECK_THROWS_WITH(make(cast<float>{2}), ContainsSubstring("from complex64"));
  CHECK_THROWS_WITH(make(drover::keep_on_host{3}), ContainsSubstring("count from 0"));
  CHECK_THROWS_WITH(make(normalize{.field = 1}), ContainsSubstring("cast<float> before it"));
  CHECK_THROWS_WITH(make(normalize{.stddev = {1, 0, 1}}), ContainsSubstring("above 0"));
  CHECK_THROWS_WITH(make(normalize{.mean = {1, 2}}), ContainsSubstring("[3] with 2 means"));
  CHECK_THROWS_WITH(make(normalize{.mean = {1, 2, 3}, .dim = 1}), ContainsSubstring("dimension 1"));
  CHECK_THROWS_WITH(make(gaussian_noise{.field = 1}), ContainsSubstring("holds int64"));
  CHECK_THROWS_WITH(make(gaussian_noise{.stddev = -1}), ContainsSubstring("0 or more"));
}
