// A model takes the inputs that it was exported for, and no others.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <drover/model/detail/exported/format/formula.hpp>

#include "files.hpp"

namespace exports {

TEST_CASE("inputs that the model was not exported for are refused") {
  drover::exported_module net(file("transformer"));
  CHECK(net(torch::ones({3, 64, 8})).size(1) == 64);
  CHECK_THROWS_WITH(net(torch::ones({3, 65, 8})),
                    ContainsSubstring("src [3, 65, 8]: src.size(1) is too large"));
  CHECK_THROWS_WITH(net(torch::ones({3, 5, 9})), ContainsSubstring("src.size(2) must be 8"));
  CHECK_THROWS_WITH(net(torch::ones({5, 8})), ContainsSubstring("src must have 3 dimensions"));
  CHECK_THROWS_WITH(net(torch::ones({3, 5, 8}, torch::kFloat64)),
                    ContainsSubstring("must be Float, not Double"));
  CHECK_THROWS_WITH(net(torch::Tensor()), ContainsSubstring("not undefined"));
  CHECK_THROWS_WITH(net(), ContainsSubstring("takes 1 tensor(s), not 0"));

  drover::exported_module two(file("two_inputs"));
  const torch::Tensor tokens = torch::ones({3, 5}, torch::kInt64);
  CHECK_THROWS_WITH(two(tokens, torch::ones({1, 4})), ContainsSubstring("extra.size(0) must be 3"));
  CHECK_THROWS_WITH(two(tokens, torch::ones({3, 4})),
                    ContainsSubstring("4 outputs; call forward_all"));
  CHECK_THROWS_WITH(two(tokens * 10, torch::ones({3, 4})),
                    ContainsSubstring("called by the module \"words\""));
}

TEST_CASE("sizes for which Python would have taken another branch are refused") {
  drover::exported_module net(file(GENERATE("parity", "strict_parity")));
  CHECK(net(torch::ones(6), torch::ones(7)).sum().item<int>() == 12);
  CHECK_THROWS_WITH(net(torch::ones(5), torch::ones(7)), ContainsSubstring("% 2"));
  CHECK_THROWS_WITH(net(torch::ones(2), torch::ones(6)), ContainsSubstring("!="));
}

TEST_CASE("sizes that derive from one another must agree") {
  drover::exported_module net(file("derived"));
  CHECK(net(torch::ones(11), torch::ones(15)).item<int>() == 26);
  CHECK_THROWS_WITH(net(torch::ones(11), torch::ones(12)), ContainsSubstring("must be"));
  CHECK_THROWS_WITH(net(torch::ones(10), torch::ones(12)), ContainsSubstring("must be"));
  CHECK_THROWS_WITH(net(torch::ones(5), torch::ones(6)), ContainsSubstring("too small"));
}

TEST_CASE("formulas follow Python's rules") {
  using namespace drover::detail::exported;
  const formula_names names{[](std::string_view) { return std::size_t{0}; },
                            [](const std::string&, std::int64_t) { return std::size_t{0}; }};
  const auto result = [&](const char* text) {
    return as_real(formula_parser::parse(text, names)(std::vector<std::int64_t>{7}));
  };
  CHECK(result("1 + 2*3 - 4 - 1") == 2);
  CHECK(result("(-7) // 2") == -4);
  CHECK(result("-7 % 3") == 2);
  CHECK(result("7.5 % -2") == -0.5);
  CHECK(result("-2**2") == -4);
  CHECK(result("2**3**2") == 512);
  CHECK(result("2**-1 + 7 / 2") == 4);
  CHECK(result("math.trunc(1.5*torch.sym_float(L['x'].size()[0]))") == 10);
  CHECK(result("Add(Mul(Integer(-2), Symbol('s0', integer=True)), Integer(1), Integer(2))") == -11);
  CHECK(result("not 1 == 2 and max(1, 5, 3) >= 5 or 1 < 0") == 1);
  for (const char* text :
       {"1 < 2 < 3", "L['x'].stride()[0]", "1 +", "exec(1)", "1 // 0", "2**64"}) {
    CHECK_THROWS_AS(result(text), drover::error);
  }
}

}  // namespace exports
