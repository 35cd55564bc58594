// Seeded random models, from all that a step can compile, beside autograd.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>

#include <drover/generator.hpp>

#include "compiled.hpp"
#include "support/rounds.hpp"

namespace compiled {
namespace {

namespace nn = torch::nn;
using layer = std::function<Tensor(const Tensor&)>;

/// The sizes and the weights of a model whose layers all take and give [batch, steps, width].
struct workshop {
  explicit workshop(std::uint64_t seed) : random(seed) {
    torch::manual_seed(seed);
    steps = one_of({3, 4, 7});
    width = one_of({2, 4, 6, 13});
    batch = one_of({1, 2, steps, width, 8, 17, 33, 70});
  }

  std::int64_t one_of(const std::vector<std::int64_t>& all) {
    return all[static_cast<std::size_t>(random.below(std::ssize(all)))];
  }
  Tensor operator()(torch::IntArrayRef sizes) { return weights.emplace_back(weight(sizes)); }

  template <class Module>
  layer module(Module made) {
    for (const Tensor& each : made->parameters()) weights.push_back(each);
    for (const Tensor& each : made->buffers()) buffers.push_back(each);
    return [made](const Tensor& x) mutable -> Tensor {
      if constexpr (requires { std::get<0>(made(x)); })
        return std::get<0>(made(x));
      else
        return made(x);
    };
  }

  /// For a layer that takes [batch, width, steps], and may change the steps.
  [[nodiscard]] layer over_time(layer inner) const {
    return [inner = std::move(inner), count = steps](const Tensor& x) {
      const Tensor y = inner(x.transpose(1, 2));
      return torch::constant_pad_nd(y, {count - y.size(2), 0}).permute({0, 2, 1});
    };
  }

  drover::generator random;
  std::int64_t steps, width, batch;
  tensors weights{};
  tensors buffers{};
};

using maker = std::function<layer(workshop&)>;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OF_X(...) \
  [](workshop&) -> layer { return [](const Tensor& x) -> Tensor { return __VA_ARGS__; }; }
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WITH_W(sizes, ...)                                                   \
  [](workshop& s) -> layer {                                                 \
    return [w = s sizes](const Tensor& x) -> Tensor { return __VA_ARGS__; }; \
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MADE(...) [](workshop& s) -> layer { return __VA_ARGS__; }

nn::Conv1dOptions conv(const workshop& s, std::int64_t taps) { return {s.width, s.width, taps}; }

layer from_states(workshop& s) {
  nn::LSTM lstm(nn::LSTMOptions(s.width, s.width).num_layers(2));
  static_cast<void>(s.module(lstm));
  return [lstm, start = s({2, 1, s.width})](const Tensor& x) mutable {
    const Tensor first = start.expand({2, x.size(0), x.size(2)});
    const auto [all, state] = lstm(x.transpose(0, 1), std::tuple(first, first.tanh()));
    return x + (all[-1] * std::get<1>(state)[0] + std::get<0>(state)[1]).unsqueeze(1);
  };
}

layer embedded(workshop& s) {
  const layer table = s.module(nn::Embedding(nn::EmbeddingOptions(5, s.width).padding_idx(1)));
  return [table, codes = torch::randint(5, {s.batch, 2 * s.steps})](const Tensor& x) {
    return x + table(codes.slice(1, 0, {}, 2)) * table(codes.select(1, 1)).unsqueeze(1);
  };
}

const std::map<std::string, maker>& layers() {
  static const std::map<std::string, maker> all{
      {"linear", MADE(s.module(nn::Linear(s.width, s.width)))},
      {"flat linear", WITH_W(({s.width, s.width}), torch::linear(x.reshape({-1, x.size(2)}), w).view_as(x))},
      {"tied", WITH_W(({s.width, 3}), x.matmul(w).tanh().matmul(w.t()))},
      {"computed weight", WITH_W(({s.width, s.width}), x.matmul(w / w.norm(2, {0}, true)))},
      {"score", WITH_W(({s.width}), x * x.matmul(w).softmax(1).unsqueeze(2))},
      {"mix steps", WITH_W(({s.steps, s.steps}), x.transpose(1, 2).matmul(w).transpose(1, 2))},
      {"conv", MADE(s.over_time(s.module(nn::Conv1d(conv(s, 2).dilation(2)))))},
      {"strided conv", MADE(s.over_time(s.module(nn::Conv1d(conv(s, 3).stride(2).padding(1).bias(false)))))},
      {"same conv", MADE(s.over_time(s.module(nn::Conv1d(conv(s, 3).padding(torch::kSame).groups(s.width)))))},
      {"reflected conv", MADE(s.over_time(s.module(nn::Conv1d(conv(s, 3).padding(1).padding_mode(torch::kReflect)))))},
      {"max pool", MADE(s.over_time(s.module(nn::MaxPool1d(nn::MaxPool1dOptions(3).stride(2).padding(1).ceil_mode(true)))))},
      {"average pool", MADE(s.over_time(s.module(nn::AvgPool1d(nn::AvgPool1dOptions(3).stride(2).padding(1).ceil_mode(true)))))},
      {"adaptive pools", MADE(s.over_time([](const Tensor& x) { return torch::adaptive_avg_pool1d(x, 2) + std::get<0>(torch::adaptive_max_pool1d(x, 2)); }))},
      {"layer norm", MADE(s.module(nn::LayerNorm(nn::LayerNormOptions({s.width}).eps(0.1))))},
      {"rms norm", WITH_W(({s.width}), torch::rms_norm(x, x.size(2), w, 0.1) + torch::rms_norm(x + 3, x.size(2)))},
      {"weight norm", WITH_W(({s.width, s.width}), torch::linear(x, torch::_weight_norm(w, w.slice(1, 0, 1))))},
      {"whole norm", OF_X(torch::layer_norm(x, x.sizes().slice(1), {}, {}, 0.1))},
      {"batch norm", MADE(s.over_time(s.module(nn::BatchNorm1d(nn::BatchNorm1dOptions(s.width).eps(0.1)))))},
      {"fixed norm", WITH_W(({s.width}), torch::batch_norm(x.flatten(0, 1), w, {}, torch::ones_like(w), torch::full_like(w, 2), false, 0.1, 1e-5, false).view_as(x))},
      {"embedding", embedded},
      {"lstm", MADE(s.module(nn::LSTM(nn::LSTMOptions(s.width, s.width).batch_first(true))))},
      {"drover's gru", MADE(s.module(drover::nn::GRU(nn::GRUOptions(s.width, s.width).batch_first(true).bias(false))))},
      {"both ways", MADE([gru = s.module(nn::GRU(nn::GRUOptions(s.width, s.width).batch_first(true).bidirectional(true).num_layers(2)))](const Tensor& x) { return torch::glu(gru(x), 2); })},
      {"states", from_states},
      {"relu", OF_X((x * 1).relu_() - torch::relu6(x) / 2)},
      {"rectified layers", WITH_W(({s.width, s.width}), torch::linear(torch::conv1d(x.matmul(w).relu().transpose(1, 2), w.unsqueeze(2)).relu().transpose(1, 2), w))},
      {"read before its relu", WITH_W(({s.width, s.width}), [&](const Tensor& y) { return y + y.relu().matmul(w); }(x.matmul(w)))},
      {"sigmoids", OF_X(x.sigmoid() + x.tanh() + torch::log_sigmoid(x) + torch::hardsigmoid(3 * x))},
      {"gelus", OF_X(torch::gelu(2 * x) + torch::gelu(x, "tanh"))},
      {"swishes", OF_X(torch::silu(x) + torch::mish(x) - torch::hardswish(2 * x))},
      {"elus", OF_X(torch::elu(x, 0.5) + torch::celu(x, 2) - torch::selu(x))},
      {"leaky", WITH_W(({s.steps}), torch::prelu(torch::leaky_relu(x, 0.2), w))},
      {"softplus", OF_X(torch::softplus(x, 2, 1) + torch::hardtanh(x, -0.3, 0.4))},
      {"clamps", OF_X(x.clamp(-0.5, 0.25) + x.clamp_min(0) - (x - x.detach()).clamp(0, 1) - (x - x.detach()).clamp_max(0))},
      {"logs", OF_X((x.square() + 1).log() + x.abs().log1p() + x.tanh().expm1() + (-x.abs()).exp())},
      {"roots", OF_X((x.pow(2) + 1).sqrt() + (x * x + 1).rsqrt() + (x.abs() + 1).pow(-1.5) + x.tanh().pow(3))},
      {"waves", OF_X(x.sin() * (2 * x).cos())},
      {"numbers first", OF_X(1 - x + 2 / (2 + x.tanh()) + torch::rsub(x, 2, 0.5))},
      {"alphas", WITH_W(({s.steps, 1}), torch::sub(torch::add(x, w, 0.5), x.tanh(), 2))},
      {"gains", WITH_W(({1}), x * w / (w.square() + 1) + w.sum())},
      {"choices", OF_X(torch::where(x > 0.1, x, x.detach() * x).masked_fill(x <= -1, 0.5) + (x != 0).to(torch::kFloat32))},
      {"extremes", WITH_W(({s.width}), torch::maximum(x, w) + torch::minimum(x.relu(), torch::zeros_like(x)))},
      {"softmax", OF_X(x.softmax(2) + x.log_softmax(1) - x.logsumexp({1, 2}, true))},
      {"moments", OF_X(x - x.mean(1, true) + x.var(2, false, true) + (x + x.roll(1, 1) / 2).std({1, 2}, true, true))},
      {"tops", OF_X(x + x.relu().amax(1, true) - std::get<0>(x.min(2, true)) + x.max())},
      {"across samples", OF_X(x - x.mean(0) + x.amin(0) + x[0] * x.sum({0, 2}, true).tanh())},
      {"other samples", OF_X(x * torch::cat({x.mean(1), x[0]}).flip(0).narrow(0, 1, x.size(0)).unsqueeze(1))},
      {"halves", OF_X(torch::cat({torch::hstack(x.chunk(2, 1)).chunk(2, 2)[1].tanh(), x.split((x.size(2) + 1) / 2, 2)[0]}, 2))},
      {"turned", OF_X(torch::stack(x.flip({1}).unbind(2), 2) + x.narrow(1, 1, 1).repeat({1, x.size(1), 1}))},
      {"windows", OF_X(x + x.unfold(1, 2, 1).sum({1, 3}).unsqueeze(1).contiguous() / 8)},
      {"no gradient", [](workshop& s) -> layer {
         return [w = s({s.width}), unused = s({1})](const Tensor& x) {
           Tensor y = x * w;
           y += x;
           const torch::NoGradGuard no_grad;
           const Tensor fixed = torch::cat({y, x * unused}, 1).mean(1, true);
           const torch::AutoGradMode again(true);
           return y - fixed;
         };
       }},
  };
  return all;
}

#define LOSS(target, ...)                                                     \
  [](workshop& s) -> layer {                                                  \
    return [y = (target)](const Tensor& x) -> Tensor { return __VA_ARGS__; }; \
  }

const std::map<std::string, maker>& losses() {
  static const auto each = [](const workshop& s) {
    return torch::rand({s.batch, s.steps, s.width});
  };
  static const auto classes = [](const workshop& s) { return torch::randint(s.width, {s.batch}); };
  using torch::Reduction::None;
  using torch::Reduction::Sum;
  static const std::map<std::string, maker> all{
      {"squares", LOSS(each(s), nn::functional::mse_loss(x, y))},
      {"absolute",
       LOSS(each(s), torch::l1_loss(x, y, Sum) + torch::smooth_l1_loss(x, y, None, 0.5).mean())},
      {"huber", LOSS(each(s), torch::huber_loss(x, y, Sum, 0.7))},
      {"logits", LOSS(each(s), torch::binary_cross_entropy_with_logits(x, y, y + 1, y[0][0] * 3))},
      {"chances", LOSS(each(s), torch::binary_cross_entropy(x.tanh().sigmoid(), y))},
      {"classes", LOSS(classes(s), nn::functional::cross_entropy(x.select(1, -1), y))},
      {"weighted classes",
       LOSS(torch::randint(s.width, {s.batch, s.steps}).index_fill(1, torch::tensor(0), 1),
            torch::cross_entropy_loss(x.transpose(1, 2), y * torch::arange(y.size(1)).ne(1),
                                      torch::arange(x.size(2)) + 0.5, torch::Reduction::Mean, 0,
                                      0.1))},
      {"soft classes", LOSS(each(s).select(1, 0).softmax(1),
                            torch::cross_entropy_loss(x.mean(1), y, {}, Sum, -100, 0.2))},
      {"likelihood", LOSS(classes(s), torch::nll_loss(x.sum(1).log_softmax(1), y, {}, None).sum() -
                                          x.mean(1).gather(1, y.unsqueeze(1)).mean())},
      {"quantile", LOSS(each(s), torch::max(0.9 * (y - x), -0.1 * (y - x)).mean())},
      {"penalty",
       [](workshop& s) -> layer {
         return [all = s.weights](const Tensor& x) {
           Tensor loss = x.square().mean().sqrt() / 2;
           for (const Tensor& one : all)
             loss += 0.01 * (one.pow(2).sum() + one.abs().mean() + one.norm());
           return loss;
         };
       }},
  };
  return all;
}

#undef OF_X
#undef WITH_W
#undef MADE
#undef LOSS

struct random_model {
  /// It starts with the layer of this number, and has `depth` in all.
  random_model(std::uint64_t seed, std::size_t first, int depth) : shop(seed) {
    const auto add = [&](const std::map<std::string, maker>& among, std::size_t number) {
      const auto& [name, make] =
          *std::next(among.begin(), static_cast<std::ptrdiff_t>(number % among.size()));
      names += name + "; ";
      parts.push_back(make(shop));
    };
    parts.push_back(shop.module(nn::Linear(3, shop.width)));
    for (int i = 0; i != depth; ++i) add(layers(), i == 0 ? first : shop.random());
    add(losses(), seed);
  }

  Tensor operator()() const {
    Tensor h = x;
    for (const layer& each : parts) h = each(h);
    return h;
  }

  workshop shop;
  Tensor x = torch::randn({shop.batch, shop.steps, 3});
  std::vector<layer> parts;
  std::string names;
};

/// Of three batches, returns how many gave other gradients. That happens where rounding decides
/// which of two near equals is the larger.
int misses_of(std::uint64_t seed, std::size_t first, int depth) {
  random_model model(seed, first, depth);
  CAPTURE(seed, model.names, model.shop.batch, model.shop.steps, model.shop.width);
  idle_step idle(model.shop.weights, std::ref(model));
  int misses = 0;
  for (int step = 0; step != 3; ++step) {
    misses += idle.is_like(std::ref(model)) ? 0 : 1;
    CHECK_THAT(idle.step.describe(), StartsWith("It is compiled"));
    model.x = torch::randn_like(model.x);
  }
  CHECK(misses <= (depth == 1 ? 0 : 1));
  return misses;
}

}  // namespace

TEST_CASE("each operator's loss and gradients are autograd's, on every instruction set") {
  on_each_form([] {
    std::uint64_t seed = 0;
    for (std::size_t first = 0; first != layers().size(); ++first) {
      for (int round = 0; round != support::rounds(3, 11); ++round) misses_of(++seed, first, 1);
    }
  });
}

TEST_CASE("so are those of random models") {
  on_each_form([] {
    const int models = support::rounds(60, 600);
    int misses = 0;
    for (int round = 0; round != models; ++round) {
      const auto seed = static_cast<std::uint64_t>(round) + 10'000;
      misses += misses_of(seed, seed / 3, 4);
    }
    CHECK(misses <= models / 60);
  });
}

TEST_CASE("a NaN in one sample reaches the loss, and spares the other samples' predictions") {
  on_each_form([] {
    for (std::size_t first = 0; first != layers().size(); ++first) {
      random_model model(first * losses().size(), first, 1);
      CAPTURE(model.names, model.shop.batch);
      model.x[-1][0][0] = std::numeric_limits<float>::quiet_NaN();
      const auto outputs = [&](const Tensor& x) { return model.parts[1](model.parts[0](x)); };
      drover::prediction_step predict{outputs};
      const Tensor wanted = outputs(model.x).detach();
      CHECK(is_close(predict(model.x), wanted));
      CHECK_THAT(predict.describe(), StartsWith("It is compiled"));
      CHECK(idle_step(model.shop.weights, std::ref(model)).step().isnan().equal(model().isnan()));
    }
  });
}

TEST_CASE("random models track autograd for 200 steps, with their running statistics") {
  const auto trained = [](std::uint64_t seed, std::size_t first, bool compiled) {
    random_model model(seed, first, 2);
    std::unique_ptr<torch::optim::Optimizer> optimiser;
    if (seed % 2 == 0) {
      optimiser = std::make_unique<drover::optim::AdamW>(
          model.shop.weights, torch::optim::AdamWOptions(1e-3).eps(1e-3));
    } else {
      optimiser = std::make_unique<torch::optim::SGD>(
          model.shop.weights, torch::optim::SGDOptions(1e-3).momentum(0.5).weight_decay(0.1));
    }
    any_step step{*optimiser,
                  std::ref(model),
                  {.clip_norm = 1, .accumulate = 1 + static_cast<int>(seed % 3 == 0)}};
    if (!compiled) step.use_libtorch();
    const auto state = [&] {
      tensors all = model.shop.weights;
      for (const Tensor& each : model.shop.buffers) {
        if (each.is_floating_point()) all.push_back(each);
      }
      for (Tensor& each : all) each = each.detach().flatten();
      return torch::cat(all);
    };
    const Tensor start = state();
    for (int i = 0; i != 200; ++i) step();
    return state() - start;
  };
  for (std::size_t first = 0; first < layers().size();
       first += static_cast<std::size_t>(support::rounds(5, 1))) {
    CAPTURE(first);
    const Tensor wanted = trained(first, first, false);
    on_each_form([&] {
      const auto apart = (trained(first, first, true) - wanted).norm().item<double>();
      // A kink, as an absolute value has, turns rounding into a whole step.
      CHECK(apart < 0.02 * wanted.norm().item<double>());
    });
  }
}

TEST_CASE("dropout keeps its share of the elements, by masks that only the generator decides") {
  const Tensor x = torch::ones({37, 6, 50});
  const Tensor w = torch::ones({1}, torch::requires_grad());
  const bool by_channel = GENERATE(false, true);
  double chance = 0.25;
  const auto dropped = [&] {
    const Tensor y = torch::linear(x.unsqueeze(3), w);
    return by_channel ? torch::feature_dropout(y, chance, true) : torch::dropout(y, chance, true);
  };
  Tensor first;
  on_each_form([&] {
    drover::prediction_step masks{dropped};
    torch::manual_seed(1);
    chance = 0.25;
    const Tensor mask = masks();
    CHECK(mask.equal(first = first.defined() ? first : mask));
    CHECK((mask.eq(0) | mask.eq(4.0F / 3)).all().item<bool>());
    CHECK(mask.eq(mask.slice(2, 0, 1)).all().item<bool>() == by_channel);

    chance = 0.6;
    Tensor total = torch::zeros_like(x);
    for (int i = 0; i != 400; ++i) total += masks();
    CHECK_THAT(masks.describe(), StartsWith("It is compiled"));
    // Each element's mean has a standard deviation of 0.061.
    CHECK(std::abs((total / 400).mean().item<double>() - 1) < 0.02);
    CHECK(std::abs((total / 400).std().item<double>() - 0.061) < 0.01);

    idle_step idle({w}, [&] { return dropped().sum(); });
    CHECK(is_close(idle.step().view(1), w.grad()));  // the backward pass has the same mask
  });
}

}  // namespace compiled
