// What can cross between processes.

#include <dlfcn.h>

#include <array>
#include <complex>
#include <deque>
#include <forward_list>
#include <limits>
#include <list>
#include <numeric>
#include <queue>
#include <random>
#include <set>
#include <stack>
#include <unordered_map>
#include <variant>

#include "helpers.hpp"
#include "library.hpp"

namespace pool_test {

namespace {

enum class colour : std::uint8_t { red, green };

struct layer {
  std::string name;
  std::optional<int> width;
  std::vector<layer> parts;
  bool operator==(const layer&) const = default;
};

class celsius {
 public:
  explicit celsius(double degrees) : degrees_(degrees) {}
  [[nodiscard]] double degrees() const { return degrees_; }
  bool operator==(const celsius&) const = default;

 private:
  double degrees_;
};

}  // namespace

}  // namespace pool_test

template <>
struct drover::codec<pool_test::celsius> {
  static double encode(const pool_test::celsius& c) { return c.degrees(); }
  static pool_test::celsius decode(double degrees) { return pool_test::celsius(degrees); }
};

namespace pool_test {
namespace {

template <class T>
bool survives(const T& value) {
  return drover::detail::unpack<T>(drover::detail::pack(value)) == value;
}

std::size_t text_length(const std::string& text, double scale) {
  return static_cast<std::size_t>(static_cast<double>(text.size()) * scale);
}

TEST_CASE("standard types keep their values when serialised") {
  CHECK(survives(std::numeric_limits<std::int64_t>::min()));
  CHECK(survives(std::complex<double>(1, -2)));
  CHECK(survives(std::string("a\0b", 3)));
  CHECK(survives(std::u32string(U"été")));
  CHECK(survives(std::vector<bool>{true, false, true}));
  CHECK(survives(std::deque<int>{1, 2}));
  CHECK(survives(std::list<std::string>{"", "x"}));
  CHECK(survives(std::forward_list<int>{3, 1, 2}));
  CHECK(survives(std::multiset<int>{1, 1, 2}));
  CHECK(survives(std::unordered_map<int, std::vector<int>>{{1, {}}, {2, {3}}}));
  CHECK(survives(std::stack<int>({1, 2})));
  CHECK(survives(std::array<celsius, 2>{celsius(1), celsius(2)}));
  CHECK(survives(std::vector<std::tuple<>>(3)));
  CHECK(survives(std::variant<std::monostate, int, int>(std::in_place_index<2>, 5)));
  CHECK(survives(std::bitset<70>(0x55)));
  CHECK(survives(std::filesystem::path("a/b c")));
  CHECK(survives(std::chrono::system_clock::now()));
}

TEST_CASE("structs, containers and types with a codec reach a worker and come back") {
  using mixed = std::tuple<colour, layer, std::map<std::string, std::variant<int, celsius>>>;
  const mixed sent{colour::green,
                   {.name = "net", .width = {}, .parts = {{.name = "fc", .width = 8, .parts = {}}}},
                   {{"a", 1}, {"b", celsius(21.5)}}};
  process_pool pool{{.workers = 1}};
  CHECK((pool.submit<echo<mixed>>(sent).get() == sent));
}

TEST_CASE("arguments convert to the parameters' types, and a lambda can be a task") {
  process_pool pool{{.workers = 1}};
  CHECK(pool.submit<text_length>("four", 2).get() == 8);
  constexpr auto add = [](int a, int b) { return a + b; };
  CHECK(pool.submit<add>(1, 2).get() == 3);
}

TEST_CASE("values far larger than a socket's buffer cross in both directions") {
  std::vector<std::uint32_t> large(5'000'000);
  std::iota(large.begin(), large.end(), 0U);
  process_pool pool{{.workers = 2}};
  auto first = pool.submit<echo<std::vector<std::uint32_t>>>(large);
  CHECK(pool.submit<twice>(4).get() == 8);
  CHECK((first.get() == large));
}

int version() { return 1; }

TEST_CASE("a static task in a library with hidden visibility is told from its namesake") {
  process_pool pool{{.workers = 1}};
  CHECK(pool.submit<version>().get() == 1);
  drover::detail::task_spec from_library{.work = library_version_call()};
  const auto queued = drover::detail::pool_access::core_of(pool).submit(
      {from_library}, drover::detail::pool_core::admission::always);
  // The library's function returns its task's id, so it also shows that `this_task` is shared.
  CHECK(drover::detail::future_access::make<int>(queued.at(0)).get() == 2);
}

TEST_CASE("a damaged message is an error, never a crash or a large allocation") {
  using namespace drover::detail;
  const protocol::from_worker whole =
      protocol::finished{.failure = protocol::thrown{.type = "type", .message = "message"},
                         .result = {.bytes = "result", .handles = {{.loan = 3}}},
                         .returned = {1, 2, 3}};
  const parcel sound = pack(whole);
  for (std::size_t size = 0; size < sound.bytes.size(); ++size) {
    CHECK_THROWS_AS(
        unpack<protocol::from_worker>({.bytes = sound.bytes.substr(0, size), .resources = {}}),
        drover::error);
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    parcel damaged = sound;
    damaged.bytes[random() % damaged.bytes.size()] = static_cast<char>(random());
    try {
      unpack<protocol::from_worker>(damaged);
    } catch (const drover::error&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

}  // namespace
}  // namespace pool_test
