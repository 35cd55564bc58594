// What can cross between processes.

#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <complex>
#include <deque>
#include <forward_list>
#include <limits>
#include <list>
#include <memory>
#include <numeric>
#include <queue>
#include <random>
#include <set>
#include <stack>
#include <unordered_map>
#include <variant>

#include <drover/pool/detail/wire/frames.hpp>
#include <drover/pool/detail/wire/protocol.hpp>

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

/// It holds itself with no container in between.
struct list_node {
  std::shared_ptr<list_node> next;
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
struct drover::codec<pool_test::list_node> {
  using list_node = pool_test::list_node;
  static std::optional<list_node> encode(const list_node& from) {
    return from.next ? std::optional(*from.next) : std::nullopt;
  }
  static list_node decode(std::optional<list_node> next) {
    return {next ? std::make_shared<list_node>(*next) : nullptr};
  }
};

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
  CHECK_THROWS_AS(unpack<std::bitset<2>>(pack(std::string("12"))), drover::error);
}

layer chain(std::size_t depth) {
  layer top;
  for (layer* last = &top; --depth > 0;) last = &last->parts.emplace_back();
  return top;
}

TEST_CASE("a value may nest 1000 deep, and a deeper one fails only whoever sends it") {
  process_pool pool{{.workers = 1}};
  const auto too_deep = ContainsSubstring("nests over 1000 deep. Keep its nodes in one vector");
  CHECK_THROWS_WITH(pool.submit<echo<layer>>(chain(1001)), too_deep);
  CHECK_THROWS_WITH(pool.submit<chain>(1001U).get(), too_deep);
  CHECK((pool.submit<echo<layer>>(chain(1000)).get() == chain(1000)));
  CHECK(survives(std::vector<layer>(2000)));
}

TEST_CASE("a message that nests without end is refused before the stack runs out") {
  using namespace drover::detail;
  const auto endless = [](const parcel& level) {
    parcel all;
    for (int i = 0; i != 200'000; ++i) all.bytes += level.bytes;
    return all;
  };
  CHECK_THROWS_WITH(unpack<layer>(endless(pack(std::string(), false, std::uint64_t{1}))),
                    ContainsSubstring("nests over"));
  CHECK_THROWS_WITH(unpack<list_node>(endless(pack(true))), ContainsSubstring("nests over"));
  list_node first;
  list_node* last = &first;
  for (int i = 0; i != 999; ++i) last = (last->next = std::make_shared<list_node>()).get();
  CHECK_NOTHROW(unpack<list_node>(pack(first)));
  last->next = std::make_shared<list_node>();
  CHECK_THROWS_WITH(pack(first), ContainsSubstring("nests over"));
}

TEST_CASE("a value over 16 GiB is refused before any of it is copied") {
  constexpr std::size_t size = std::size_t{16} << 30U;
  void* const unreadable = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (unreadable == MAP_FAILED) SKIP("the address space is limited");
  drover::detail::parcel_writer out;
  out.put("x", 1);
  CHECK_THROWS_WITH(out.put(unreadable, size),
                    ContainsSubstring("over 16.0 GiB. Put large data in a shared_tensor"));
  ::munmap(unreadable, size);
}

TEST_CASE("a length that no message can have is refused at once, not waited for") {
  using namespace drover::detail;
  const auto pop_after = [](std::uint64_t length) {
    const socket_ends ends = make_socket_pair();
    frame_reader<protocol::from_worker> reader;
    write_all(ends.far.get(), pack(length).bytes);
    REQUIRE(reader.fill(ends.near.get(), blocking::no) == stream_state::progressed);
    return reader.pop().has_value();
  };
  CHECK_FALSE(pop_after(std::uint64_t{17} << 30U));
  CHECK_THROWS_WITH(pop_after((std::uint64_t{17} << 30U) + 1), ContainsSubstring("over the limit"));
}

}  // namespace
}  // namespace pool_test
