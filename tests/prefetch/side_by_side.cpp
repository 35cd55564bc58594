#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <drover/prefetch.hpp>

namespace {
namespace abreast {

/// A sample is a row of its source's tag, its own number and a random one; and its number again.
struct numbered {
  std::int64_t tag = 0;
  std::int64_t samples = 11;
  std::int64_t width = 3;

  std::int64_t size() const { return samples; }
  std::array<drover::field, 2> fields() const {
    return {
        {{.type = drover::dtype::int64, .sample_shape = {width}}, {.type = drover::dtype::uint8}}};
  }
  std::int64_t thread_state() const { return tag; }
  static void fill_sample(std::int64_t index, drover::field_refs out, drover::generator& random,
                          std::int64_t own_tag) {
    const auto row = out[0].values<std::int64_t>();
    row[0] = own_tag;
    row[1] = index;
    row[2] = random.below(1'000'000);
    out[1].values<std::uint8_t>()[0] = static_cast<std::uint8_t>(index + own_tag);
  }
};

/// Every element of an epoch that is `source`'s, of `count` sources that go side by side.
std::vector<std::int64_t> elements_of(auto& queue, std::size_t source, std::size_t count) {
  std::vector<std::int64_t> all;
  for (const auto& batch : queue.epoch(2)) {
    const auto rows = batch[0].template values<std::int64_t>();
    const auto labels = batch[1].template values<std::uint8_t>();
    for (std::size_t at = source; at < labels.size(); at += count) {
      all.insert(all.end(), {rows[3 * at], rows[(3 * at) + 1], rows[(3 * at) + 2], labels[at]});
    }
  }
  return all;
}

TEST_CASE("sources side by side each give the batches that they give alone") {
  const drover::queue_options options{.batch_size = 4, .shuffle = true, .seed = 5};
  const std::vector<numbered> sources{{.tag = 10}, {.tag = 20}, {.tag = 30}};
  const drover::side_by_side all(sources);
  CHECK(all.fields()[0].sample_shape == drover::shape{3, 3});
  drover::prefetch_queue together{all, options};
  for (std::size_t i = 0; i != sources.size(); ++i) {
    drover::prefetch_queue alone{sources[i], options};
    const std::vector<std::int64_t> wanted = elements_of(alone, 0, 1);
    CHECK((wanted.size() == 44 && elements_of(together, i, 3) == wanted));
  }
}

TEST_CASE("sources that differ cannot go side by side") {
  using Catch::Matchers::ContainsSubstring;
  using sources = std::vector<numbered>;
  CHECK_THROWS_WITH(drover::side_by_side(sources{}), ContainsSubstring("at least one"));
  CHECK_THROWS_WITH(drover::side_by_side(sources{{}, {.samples = 12}}),
                    ContainsSubstring("11 and 12"));
  CHECK_THROWS_WITH(drover::side_by_side(sources{{}, {.width = 4}}), ContainsSubstring("field 0"));
}

}  // namespace abreast
}  // namespace
