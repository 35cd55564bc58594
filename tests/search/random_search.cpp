// A random search, by its own members and from a space.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/sweep/search.hpp>
#include <drover/sweep/search_space.hpp>

#include "model.hpp"

namespace searched {
namespace {

struct released {
  double lr;
  float dropout;
  int depth;
  std::int64_t key;
  int kind;

  bool operator==(const released&) const = default;
};

template <class Builder>
Builder with_three(const Builder& builder) {
  return builder.log_uniform(&released::lr, 1e-4, 1)
      .uniform(&released::dropout, 0.25, 0.75)
      .integer(&released::depth, -100, 100);
}

template <class Builder>
Builder with_two_more(const Builder& builder) {
  using limits = std::numeric_limits<std::int64_t>;
  return builder.integer(&released::key, limits::min(), limits::max())
      .choice(&released::kind, {3, 1, 2});
}

TEST_CASE("a random search draws what its first release drew, from a space too") {
  const std::vector<released> first{{0.00104398, 0.506156F, 13, -9183441352941233663, 3},
                                    {0.601192, 0.534843F, -62, 7468661790577761481, 1},
                                    {0.00842593, 0.49732F, 28, -6933889483022958465, 2}};
  const auto three = with_three(drover::search_space<released>{});
  CHECK(
      std::ranges::equal(first, with_two_more(with_three(drover::random_search<released>(3, 7)))));
  CHECK(std::ranges::equal(first, drover::random_search(with_two_more(three), 3, 7)));
  CHECK(std::ranges::equal(first, with_two_more(drover::random_search(three, 3, 7))));
}

TEST_CASE("a random search of any space begins with a smaller one") {
  const drover::random_search many(everything(), 50, 1);
  CHECK((many.size() == 50 && std::ranges::all_of(many, allowed)));
  const auto begins_with = [&](const drover::random_search<model>& few) {
    return std::equal(few.begin(), few.end(), many.begin(),
                      [](const model& a, const model& b) { return text(a) == text(b); });
  };
  CHECK(begins_with({everything(), 5, 1}));
  CHECK_FALSE(begins_with({everything(), 5, 2}));
}

}  // namespace
}  // namespace searched
