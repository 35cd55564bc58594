// Enums and variants by name.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <drover/sweep/describe_config.hpp>
#include <drover/sweep/detail/report/wording.hpp>

#include "made_up.hpp"

namespace naming {
namespace {

using namespace made_up;

enum unscoped { first_one, second_one };
enum class sparse : std::int16_t { below = -16, far = 256, too_far = 257 };
enum class mark : char { comma = ',', bracket = '(' };
enum class toggle : bool { off, on };

template <class A, class B>
struct holder {
  enum class kind : std::uint64_t { x, y };
};

namespace other {
struct sgd {
  int steps = 0;
};
}  // namespace other

struct tree {
  activation act = activation::relu;
  std::vector<tree> branches{};
};

template <class T>
std::string shown(const T& value, list_items items = list_items::together) {
  // As it comes from a journal.
  return fields_text(flatten(parse_json(json_text(encode(value))), names_of<T>(), "v", items));
}

TEST_CASE("a config shows its enums and variants by name, and is stored as before") {
  const settings config{
      .lr = 0.01, .opt = adam{0.030721380881123986}, .act = activation::gelu, .note = "a"};
  CHECK(config_text(encode(config), names_of<settings>()) ==
        "lr=0.01 opt=adam opt.weight_decay=0.0307214 act=gelu hidden=0 dropout=0.0 note=a");
  CHECK(json_text(encode(config))
            .starts_with(R"({"lr":0.01,"opt":[1,{"weight_decay":0.030721380881123986}],"act":1,)"));
}

TEST_CASE("a program can print a config as the summary does") {
  CHECK(
      drover::describe_config(settings{.lr = 0.030721380881123986, .opt = sgd{0.5}, .note = "a"}) ==
      "lr=0.0307214 opt=sgd opt.momentum=0.5 act=relu hidden=0 dropout=0.0 note=a");
  CHECK(drover::describe_config(std::vector{64, 32}) == "config=[64,32]");
}

TEST_CASE("every kind of enum has its names, and a value with none keeps its number") {
  CHECK(shown(second_one) == "v=second_one");
  CHECK(shown(sparse::below) == "v=below");
  CHECK(shown(sparse::far) == "v=far");
  CHECK(shown(mark::comma) == "v=comma");
  CHECK(shown(mark::bracket) == "v=bracket");
  CHECK(shown(toggle::on) == "v=on");
  CHECK(shown(holder<int, char>::kind::y) == "v=y");
  CHECK(shown(sparse::too_far) == "v=257");
  CHECK(shown(sparse{-3}) == "v=-3");
  CHECK(shown(holder<int, char>::kind{7}) == "v=7");
}

TEST_CASE(
    "a variant names its structs, tells namesakes apart, and shows other values as they are") {
  using choice = std::variant<std::monostate, int, activation, sgd, other::sgd>;
  CHECK(shown(choice{}) == "v=none");
  CHECK(shown(choice{3}) == "v=3");
  CHECK(shown(choice{activation::tanh}) == "v=tanh");
  CHECK(shown(choice{sgd{0.5}}) == "v=sgd#3 v.momentum=0.5");
  CHECK(shown(choice{other::sgd{2}}) == "v=sgd#4 v.steps=2");
}

TEST_CASE("names reach into optionals, containers and types that hold themselves") {
  CHECK(shown(std::optional(activation::gelu)) == "v=gelu");
  CHECK(shown(std::optional<activation>()) == "v=none");
  CHECK(shown(std::map<activation, int>{{activation::tanh, 1}}) == R"(v=[["tanh",1]])");
  CHECK(shown(tree{.branches = {{.act = activation::gelu}}}) ==
        R"(v.act=relu v.branches=[{"act":"gelu","branches":[]}])");
  CHECK(shown(std::vector<std::variant<sgd, adam>>{adam{0.5}}, list_items::also_apart) ==
        R"(v=[{"adam":{"weight_decay":0.5}}] v.size=1 v.0=adam v.0.weight_decay=0.5)");
}

TEST_CASE("a record that does not match its type is shown as it is") {
  CHECK(config_text(parse_json(R"({"opt":[9,{}],"act":"x","new":[0]})"), names_of<settings>()) ==
        "opt=[9,{}] act=x new=[0]");
}

}  // namespace
}  // namespace naming
