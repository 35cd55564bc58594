// Each module of a stack, over random shapes, beside LibTorch's.

#include <cmath>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>

#include "agreement.hpp"

namespace stacked {
namespace {

/// A module, and how to call it.
struct callable {
  std::shared_ptr<nn::Module> module;
  std::function<Tensor(const Tensor&)> call;
};

template <class Holder>
callable plainly(Holder holder) {
  return {holder.ptr(), [holder](const Tensor& x) mutable { return holder->forward(x); }};
}

/// One random case: how to make it stacked and alone, and one member's input.
struct layer_case {
  std::function<callable(const stack::members&)> stacked;
  std::function<callable()> alone;
  std::vector<std::int64_t> sizes;
  std::int64_t indices_below = 0;  ///< zero for an input of floats
};

template <class Stacked, class Alone, class Options>
layer_case case_of(const Options& options, std::vector<std::int64_t> sizes) {
  return {[=](const stack::members& all) { return plainly(Stacked(all, options)); },
          [=] { return plainly(Alone(options)); }, std::move(sizes)};
}

void require_same_state(const nn::Module& stacked, std::int64_t member, const nn::Module& alone,
                        bool exactly) {
  const drover::tensor_dict got = stack::state_dict(stacked, member);
  const drover::tensor_dict wanted = drover::state_dict(alone);
  REQUIRE(got.size() == wanted.size());
  for (const auto& [name, tensor] : wanted) {
    CAPTURE(name);
    if (exactly) REQUIRE(got.at(name).equal(tensor));
    require_close(got.at(name), tensor);
  }
}

/// First weights, outputs, gradients and buffers agree, and a NaN stays in its own member.
void require_agreement(const layer_case& layer, std::int64_t count, bool shared) {
  const callable stacked = layer.stacked(stack::members(seeds_for(count)));
  const std::vector<callable> alone = one_by_one(count, layer.alone);
  for (std::int64_t i = 0; const callable& each : alone) {
    require_same_state(*stacked.module, i++, *each.module, /*exactly=*/true);
  }
  // Norms start alike in every member.
  for (const auto& each : stacked.module->parameters())
    each.detach().add_(torch::randn_like(each) / 10);
  for (std::int64_t i = 0; const callable& each : alone) {
    drover::load_state_dict(*each.module, stack::state_dict(*stacked.module, i++));
  }

  std::vector<std::int64_t> sizes = layer.sizes;
  sizes.insert(sizes.begin(), shared ? 1 : count);
  const bool floats = layer.indices_below == 0;
  const Tensor x = floats ? torch::randn(sizes).transpose(0, 1).contiguous().transpose(0, 1)
                          : torch::randint(layer.indices_below, sizes, torch::kInt32);
  const Tensor input = x.detach().set_requires_grad(floats);
  const Tensor output = drover::detail::stacks::for_each_member(stacked.call(input), count);
  const Tensor weights = torch::randn(output.sizes());
  (output * weights).sum().backward();
  const Tensor again = x.detach().set_requires_grad(floats);
  for (std::int64_t i = 0; const callable& each : alone) {
    CAPTURE(i);
    const Tensor wanted = each.call(again[shared ? 0 : i]);
    require_close(output[i], wanted);
    (wanted * weights[i]).sum().backward();
    for (const auto& item : each.module->named_parameters()) {
      CAPTURE(item.key());
      require_close(stacked.module->named_parameters()[item.key()].grad()[i], item.value().grad());
    }
    require_same_state(*stacked.module, i++, *each.module, /*exactly=*/false);
  }
  if (floats) require_close(input.grad(), again.grad());

  stacked.module->eval();
  alone.back().module->eval();
  const torch::NoGradGuard no_grad;
  require_close(stacked.call(x)[-1], alone.back().call(x[-1]));
  if (count == 1 || stacked.module->parameters().empty()) return;
  const torch::AutoGradMode with_grad(true);
  stacked.module->train();
  stacked.module->zero_grad();
  for (const auto& each : stacked.module->parameters()) each.detach()[0].fill_(std::nan(""));
  if (floats && !shared) x[0].fill_(std::nan(""));
  const Tensor poisoned = stacked.call(x);
  (poisoned * weights).square().sum().backward();
  REQUIRE(
      (poisoned[0].isnan().any().item<bool>() && poisoned.slice(0, 1).equal(output.slice(0, 1))));
  for (const auto& each : stacked.module->parameters()) {
    REQUIRE(each.grad().slice(0, 1).isfinite().all().item<bool>());
  }
}

class dice {
 public:
  std::int64_t operator()(std::int64_t least, std::int64_t most) {
    return least + random_.below(most - least + 1);
  }
  bool coin() { return random_.below(2) == 0; }

 private:
  drover::generator random_{17};
};

void check_cases(const std::function<layer_case(dice&)>& make) {
  dice roll;
  for (int round = 0; round != 12; ++round) {
    const std::int64_t count = round < 2 ? 1 + (32 * round) : roll(2, 33);
    const layer_case layer = make(roll);
    CAPTURE(round, count, layer.sizes);
    require_agreement(layer, count, roll.coin());
  }
}

TEST_CASE("stacked linear layers agree with LibTorch's") {
  const forced_dense_form forced(GENERATE(from_range(forced_dense_form::all())));
  check_cases([](dice& roll) {
    const auto options = nn::LinearOptions(roll(1, 70), roll(1, 70)).bias(roll.coin());
    std::vector<std::int64_t> sizes{roll(1, 150), options.in_features()};
    if (roll.coin()) sizes.insert(sizes.begin(), 2);
    return case_of<stack::Linear, nn::Linear>(options, sizes);
  });
  check_cases([](dice& roll) -> layer_case {
    const std::int64_t inputs = roll(1, 20);
    const std::int64_t width = roll.coin() ? 32 : roll(1, 40);
    const bool rectified = roll.coin();
    const auto build = [=](auto net, auto linear) {
      net->push_back(linear(inputs, width));
      net->push_back(nn::ReLU());
      net->push_back(linear(width, width));
      rectified ? net->push_back(nn::ReLU()) : net->push_back(nn::Tanh());
      net->push_back(linear(width, 3));
      if (rectified) net->push_back(nn::ReLU());
      return plainly(net);
    };
    return {
        [=](const stack::members& all) {
          return build(stack::Sequential(),
                       [&](auto a, auto b) { return stack::Linear(all, a, b); });
        },
        [=] { return build(nn::Sequential(), [](auto a, auto b) { return nn::Linear(a, b); }); },
        {roll(1, 40), inputs}};
  });
}

template <class Stacked, class Alone, std::size_t Dimensions>
layer_case convolution(dice& roll) {
  const std::int64_t groups = roll(1, 2);
  auto options = nn::ConvOptions<Dimensions>(groups * roll(1, 3), groups * roll(1, 4), roll(1, 3));
  options.groups(groups).bias(roll.coin()).dilation(roll(1, 2));
  roll.coin() ? options.padding(torch::kSame) : options.padding(roll(0, 2)).stride(roll(1, 2));
  if (roll.coin()) options.padding_mode(torch::kReflect);
  std::vector<std::int64_t> sizes{roll(1, 5), options.in_channels()};
  sizes.resize(2 + Dimensions, roll(5, 9));
  return case_of<Stacked, Alone>(options, sizes);
}

TEST_CASE("stacked convolutions, embeddings and norms agree with LibTorch's") {
  check_cases(convolution<stack::Conv1d, nn::Conv1d, 1>);
  check_cases(convolution<stack::Conv2d, nn::Conv2d, 2>);
  check_cases([](dice& roll) {
    auto options = nn::EmbeddingOptions(roll(2, 9), roll(1, 9));
    if (roll.coin()) options.padding_idx(roll(-2, 1));
    auto layer = case_of<stack::Embedding, nn::Embedding>(options, {roll(1, 9), roll(1, 4)});
    layer.indices_below = options.num_embeddings();
    return layer;
  });
  check_cases([](dice& roll) {
    const std::vector<std::int64_t> sizes{roll(1, 9), roll(1, 4), roll(4, 20)};
    const auto options = nn::LayerNormOptions({sizes.begin() + roll(1, 2), sizes.end()});
    return case_of<stack::LayerNorm, nn::LayerNorm>(
        nn::LayerNormOptions(options).elementwise_affine(roll(0, 3) > 0), sizes);
  });
  check_cases([](dice& roll) {
    auto options = nn::BatchNormOptions(roll(1, 9));
    options.affine(roll(0, 3) > 0).track_running_stats(roll(0, 3) > 0);
    if (roll.coin()) options.momentum(std::nullopt);
    const std::int64_t channels = options.num_features();
    return roll.coin()
               ? case_of<stack::BatchNorm1d, nn::BatchNorm1d>(options, {roll(8, 20), channels})
               : case_of<stack::BatchNorm2d, nn::BatchNorm2d>(options, {4, channels, 3, 2});
  });
}

/// Its result has the outputs, the final states and the last steps, side by side.
template <class Stacked, class Alone, class Options>
layer_case recurrent(dice& roll) {
  auto options = Options(roll(1, 5), roll(1, 10)).num_layers(roll(1, 2)).bias(roll(0, 3) > 0);
  options.bidirectional(roll.coin()).batch_first(roll.coin());
  const std::int64_t steps = roll(1, 7);
  const std::int64_t samples = roll(1, 20);
  const Tensor lengths = roll.coin() ? torch::randint(1, steps + 1, {samples}) : Tensor();
  const bool has_start = roll.coin();
  const Tensor start = torch::randn(
      {options.num_layers() * (options.bidirectional() ? 2 : 1), samples, options.hidden_size()});
  const auto call = [=](auto layer, const Tensor& h, std::int64_t first) -> callable {
    return {layer.ptr(), [=](const Tensor& x) mutable {
              constexpr bool lstm = std::same_as<Options, nn::LSTMOptions>;
              const auto from = [&] {
                if constexpr (lstm) return std::tuple(h, h * 2);
                if constexpr (!lstm) return h;
              }();
              const auto [output, final] = has_start ? layer->forward_with_lengths(x, lengths, from)
                                                     : layer->forward_with_lengths(x, lengths);
              std::vector<Tensor> parts{output, layer->last_step(x, lengths)};
              if constexpr (lstm)
                parts.insert(parts.end(), {std::get<0>(final), std::get<1>(final)});
              if constexpr (!lstm) parts.push_back(final);
              for (Tensor& each : parts) each = each.flatten(first);
              return torch::cat(parts, first);
            }};
  };
  return {[=](const stack::members& all) {
            return call(Stacked(all, options), start.expand({all.size(), -1, -1, -1}), 1);
          },
          [=] {
            // With no kernel, drover's module is LibTorch's.
            callable stock = call(Alone(options), start, 0);
            return callable{stock.module, [stock](const Tensor& x) {
                              auto& choice = drover::detail::recurrent::chosen_kernel();
                              const auto before = std::exchange(choice, {});
                              Tensor output = stock.call(x);
                              choice = before;
                              return output;
                            }};
          },
          {options.batch_first() ? samples : steps, options.batch_first() ? steps : samples,
           options.input_size()}};
}

TEST_CASE("stacked LSTMs and GRUs agree with LibTorch's, on the kernel and off it") {
  auto& choice = drover::detail::recurrent::chosen_kernel();
  const auto put_back = c10::make_scope_exit([&, before = choice] { choice = before; });
  if (GENERATE(false, true)) choice = {};
  check_cases(recurrent<stack::LSTM, drover::nn::LSTM, nn::LSTMOptions>);
  check_cases(recurrent<stack::GRU, drover::nn::GRU, nn::GRUOptions>);
}

static_assert(std::is_copy_constructible_v<stack::LSTMImpl>);

TEST_CASE("a stack that computes its LSTMs' steps again, to spare memory, gets the same bits") {
  const Tensor x = torch::randn({1, 100, GENERATE(96, 128), 3});
  const auto first_gradient = [&](std::int64_t count) {
    stack::LSTM lstm(stack::members(seeds_for(count)), nn::LSTMOptions(3, 9));
    lstm->last_step(x).sum().backward();
    return lstm->parameters().front().grad()[0];
  };
  namespace kernels = drover::detail::kernels;
  const auto keeps = [&](std::int64_t count) {
    return kernels::work_plan({kernels::cell::lstm, 100, x.size(2), 3, 9, count}, 4).keeps_records;
  };
  REQUIRE((keeps(1) && !keeps(40)));
  CHECK(first_gradient(40).equal(first_gradient(1)));
}

TEST_CASE("a stacked LSTM's gradients do not depend on the threads, and have gradients") {
  stack::LSTM lstm(stack::members(seeds_for(3)), nn::LSTMOptions(3, 5));
  const Tensor x = torch::randn({1, 70, 40, 3}, torch::requires_grad());
  const auto gradients = [&](int threads, bool twice) {
    const auto put_back =
        c10::make_scope_exit([usual = at::get_num_threads()] { at::set_num_threads(usual); });
    at::set_num_threads(threads);
    Tensor loss = lstm->last_step(x).square().sum();
    if (twice) loss = torch::autograd::grad({loss}, {x}, {}, true, true)[0].square().sum();
    std::vector<Tensor> all = lstm->parameters();
    all.push_back(x);
    all = torch::autograd::grad({loss}, all);
    for (Tensor& each : all) each = each.flatten();
    return torch::cat(all);
  };
  CHECK(gradients(2, false).equal(gradients(1, false)));

  const Tensor on_kernel = gradients(1, true);
  auto& choice = drover::detail::recurrent::chosen_kernel();
  const auto put_back = c10::make_scope_exit([&, before = choice] { choice = before; });
  choice = {};
  CHECK((gradients(1, true) - on_kernel).abs().max().item<float>() <
        1e-4F * on_kernel.abs().max().item<float>());
}

TEST_CASE("a stack's gradients have gradients, and its layers take doubles and threads") {
  const stack::members all(seeds_for(5));
  stack::Sequential net(stack::Linear(all, 3, 8), nn::ReLU(), stack::Linear(all, 8, 1));
  const Tensor x = torch::randn({1, 6, 3}).requires_grad_();
  const auto penalty_gradient = [&](torch::Dtype type) {
    net->to(type);
    const Tensor input = x.to(type);
    const Tensor slope =
        torch::autograd::grad({net(input).square().sum()}, {input}, {}, true, true).front();
    return torch::autograd::grad({slope.square().sum()}, {net->parameters().front()}).front();
  };
  const Tensor one_thread = net(x);
  const int threads = torch::get_num_threads();
  torch::set_num_threads(3);
  CHECK(net(x).equal(one_thread));
  torch::set_num_threads(threads);
  const Tensor on_kernel = penalty_gradient(torch::kFloat32);
  require_close(on_kernel, penalty_gradient(torch::kFloat64));
}

TEST_CASE("each member drops its own share, at places that depend only on its seed") {
  const stack::members all({7, 8, 9, 10});
  stack::Dropout dropout(all, std::vector{0.0, 0.25, 0.25, 1.0});
  const Tensor ones = torch::ones({1, 400, 250});
  const Tensor first = dropout(ones);
  const Tensor second = dropout(ones);
  CHECK((first[0].equal(ones[0]) && first[3].count_nonzero().item<int>() == 0));
  CHECK(first[1].max().item<float>() == 4.0F / 3);
  const auto share = [](const Tensor& dropped) {
    return dropped.mean(torch::kFloat64).item<double>();
  };
  const Tensor own = first[1] == 0;
  CHECK(std::abs(share(own) - 0.25) < 0.005);
  for (const Tensor& other : {first[2] == 0, second[1] == 0, own.roll(1, 0), own.roll(1, 1),
                              own.flatten().roll(1 << 16).view_as(own)}) {
    CHECK(std::abs(share(own & other) - 0.0625) < 0.003);
  }
  stack::Dropout alone(stack::members({8}), 0.25);
  CHECK((alone(ones)[0].equal(first[1]) && alone(ones)[0].equal(second[1])));
  CHECK(stack::state_dict(dropout, 0).empty());
  dropout->eval();
  CHECK(dropout(ones).equal(ones));
}

TEST_CASE("building a stack leaves LibTorch's generator alone, and draws as each member would") {
  torch::manual_seed(1);
  const Tensor next = torch::rand(3);
  torch::manual_seed(1);
  const Tensor drawn = stack::members(seeds_for(2)).draw([] { return torch::randn(4); });
  CHECK(torch::rand(3).equal(next));
  CHECK(drawn.equal(torch::stack(one_by_one(2, [] { return torch::randn(4); }))));
}

TEST_CASE("a stack refuses what would mix its members") {
  const stack::members all(seeds_for(3));
  stack::Linear linear(all, 4, 1);
  CHECK_THROWS_WITH(linear(torch::ones({3, 4})), ContainsSubstring("stack::for_all(x)"));
  CHECK_THROWS_WITH(linear(torch::ones({2, 5, 4})), ContainsSubstring("a stack of 3"));
  CHECK_THROWS(linear(torch::ones({3, 5, 2})));
  CHECK_THROWS_WITH(stack::mse_loss(torch::ones({3, 5, 1}), torch::ones({5})),
                    ContainsSubstring("needs a target of [3, 5, 1]"));
  for (const int index : {-1, 4}) {
    CHECK_THROWS_WITH(stack::Embedding(all, 4, 2)(torch::tensor({{0}, {index}, {0}})),
                      ContainsSubstring("out of range"));
  }
  stack::GRU gru(all, nn::GRUOptions(2, 3));
  CHECK_THROWS_WITH(gru(torch::ones({1, 5, 4, 3})), ContainsSubstring("with 2 features"));
  CHECK_THROWS_WITH(gru(torch::ones({1, 5, 4, 2}), torch::ones({1, 4, 3})),
                    ContainsSubstring("a state of [3, 1, 4, 3]"));
  CHECK_THROWS_WITH(stack::LSTM(all, nn::LSTMOptions(2, 3).proj_size(1)),
                    ContainsSubstring("proj_size"));
  CHECK_THROWS_WITH(stack::Dropout(all, std::vector{0.1}), ContainsSubstring("for each member"));
  CHECK_THROWS_WITH(stack::Dropout(all, 1.5), ContainsSubstring("from 0 to 1"));
  CHECK_THROWS_WITH(stack::state_dict(stack::Sequential(linear, nn::Linear(1, 3)), 0),
                    ContainsSubstring("all its members would share"));
  const Tensor x = torch::ones({1, 5, 4});
  CHECK_THROWS_WITH(stack::Sequential(linear, nn::Dropout())(x),
                    ContainsSubstring("stack::Dropout"));
  CHECK_THROWS_WITH(stack::Sequential(linear, nn::Softmax(1))(x), ContainsSubstring("Add one"));
  CHECK(stack::Sequential(linear, nn::Softmax(2))(x).equal(torch::ones({3, 5, 1})));
  CHECK(stack::GRU(all, 4, 2)
            ->last_step(x.unsqueeze(0), {}, torch::ones({3, 1, 5, 2}, torch::kBFloat16))
            .dtype() == torch::kFloat32);
  CHECK_THROWS_WITH(stack::state_dict(linear, 3), ContainsSubstring("no member 3"));
  CHECK_THROWS_WITH(stack::load_state_dict(linear, 1, drover::state_dict(nn::Linear(4, 2))),
                    ContainsSubstring("has shape"));
  const nn::Linear other(4, 1);
  stack::load_state_dict(linear, 1, drover::state_dict(other));
  CHECK((linear->weight[1].equal(other->weight) && !linear->weight[0].equal(other->weight)));
}

}  // namespace
}  // namespace stacked
