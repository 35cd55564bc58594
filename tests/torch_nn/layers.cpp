// drover's recurrent layers beside LibTorch's.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/model/detail/recurrent/tape_memory.hpp>
#include <drover/nn.hpp>
#include <drover/torch/state_dict.hpp>

#include "support/catch_after_torch.hpp"
#include "support/kernel_forms.hpp"
#include "support/python.hpp"
#include "support/rounds.hpp"
#include "support/scratch.hpp"

namespace {

namespace kernels = drover::detail::kernels;
namespace rnn = torch::nn::utils::rnn;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using tensors = std::vector<Tensor>;

struct lstm {
  using tuned = drover::nn::LSTM;
  using stock = torch::nn::LSTM;
  using options = torch::nn::LSTMOptions;
  static constexpr std::size_t state_parts = 2;
  static tuned::Impl::initial_state join(const tensors& parts) {
    return parts.empty() ? std::nullopt : std::optional(std::tuple(parts[0], parts[1]));
  }
};

struct gru {
  using tuned = drover::nn::GRU;
  using stock = torch::nn::GRU;
  using options = torch::nn::GRUOptions;
  static constexpr std::size_t state_parts = 1;
  static Tensor join(const tensors& parts) { return parts.empty() ? Tensor() : parts[0]; }
};

tensors flat(const Tensor& output, const Tensor& h) { return {output, h}; }
tensors flat(const Tensor& output, const std::tuple<Tensor, Tensor>& state) {
  return {output, std::get<0>(state), std::get<1>(state)};
}
template <class Result>
tensors flat(const Result& result) {
  return flat(std::get<0>(result), std::get<1>(result));
}

/// Runs one form of the kernel on every shape, or with none LibTorch's code, until it goes.
class forced_form {
 public:
  explicit forced_form(const kernels::recurrent_form* form)
      : before_(std::exchange(drover::detail::recurrent::chosen_kernel(), {form, true})) {}
  forced_form(const forced_form&) = delete;
  forced_form& operator=(const forced_form&) = delete;
  ~forced_form() { drover::detail::recurrent::chosen_kernel() = before_; }

 private:
  drover::detail::recurrent::kernel_choice before_;
};

bool from_kernel(const Tensor& last_step) {
  return last_step.grad_fn()->name().find("kernel_node") != std::string::npos;
}

/// NaNs in the same places, and elsewhere within 1e-4 of the largest element.
void require_close(const tensors& got, const tensors& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i != got.size(); ++i) {
    CAPTURE(i);
    REQUIRE(got[i].sizes() == wanted[i].sizes());
    REQUIRE(torch::equal(got[i].isnan(), wanted[i].isnan()));
    REQUIRE((got[i] - wanted[i]).nan_to_num().abs().max().item<double>() <=
            1e-4 * wanted[i].nan_to_num().abs().max().item<double>());
  }
}

/// `results`, and then the gradients of `leaves` for a random loss.
tensors with_gradients(tensors results, tensors leaves, const tensors& weights) {
  leaves.insert(leaves.end(), weights.begin(), weights.end());
  torch::manual_seed(7);
  Tensor loss = torch::zeros({});
  for (const Tensor& each : results) loss = loss + (each * torch::randn(each.sizes())).sum();
  for (const Tensor& each : torch::autograd::grad({loss}, leaves)) results.push_back(each);
  return results;
}

enum class call : std::uint8_t { forward, last_step, padded, padded_last_step, packed };

/// Both kinds of a layer from one seed, and an input for them.
template <class Cell>
struct twins {
  twins(const Cell::options& chosen, std::int64_t steps, std::int64_t batch, bool with_state)
      : options(chosen),
        stock((torch::manual_seed(3), chosen)),
        tuned((torch::manual_seed(3), chosen)),
        x(torch::randn({options.batch_first() ? batch : steps,
                        options.batch_first() ? steps : batch, options.input_size()})),
        lengths(torch::randint(1, steps + 1, {batch})) {
    const std::int64_t rows = options.num_layers() * (options.bidirectional() ? 2 : 1);
    while (with_state && initial.size() != Cell::state_parts) {
      initial.push_back(torch::randn({rows, batch, options.hidden_size()}, torch::requires_grad()));
    }
  }

  rnn::PackedSequence packed() const {
    return rnn::pack_padded_sequence(x, lengths, options.batch_first(), false);
  }

  template <class Layer>
  tensors through_packing(Layer& layer) const {
    const auto [rows, state] = layer->forward_with_packed_input(packed(), Cell::join(initial));
    const std::int64_t steps = x.size(options.batch_first() ? 1 : 0);
    return flat(std::get<0>(rnn::pad_packed_sequence(rows, options.batch_first(), 0, steps)),
                state);
  }

  tensors by_libtorch(call kind) {
    torch::manual_seed(5);  // for dropout
    const bool full = kind == call::forward || kind == call::last_step;
    tensors all = full ? flat(stock(x, Cell::join(initial))) : through_packing(stock);
    const Tensor rows = options.batch_first() ? all[0] : all[0].transpose(0, 1);
    if (kind == call::last_step) return {rows.select(1, -1)};
    if (kind == call::padded_last_step)
      return {rows.index({torch::arange(rows.size(0)), lengths - 1})};
    return all;
  }

  tensors by_drover(call kind) {
    torch::manual_seed(5);
    const auto from = Cell::join(initial);
    if (kind == call::forward) return flat(tuned(x, from));
    if (kind == call::last_step) return {tuned->last_step(x, {}, from)};
    if (kind == call::padded) return flat(tuned->forward_with_lengths(x, lengths, from));
    if (kind == call::padded_last_step) return {tuned->last_step(x, lengths, from)};
    return through_packing(tuned);
  }

  tensors leaves() {
    tensors all = initial;
    all.push_back(x.requires_grad_());
    return all;
  }

  void require_same(call kind) {
    const tensors inputs = leaves();
    require_close(with_gradients(by_drover(kind), inputs, tuned->parameters()),
                  with_gradients(by_libtorch(kind), inputs, stock->parameters()));
  }

  Cell::options options;
  Cell::stock stock;
  Cell::tuned tuned;
  Tensor x;
  Tensor lengths;
  tensors initial;
};

}  // namespace

TEMPLATE_TEST_CASE("outputs and all gradients match LibTorch's on random shapes", "", lstm, gru) {
  auto forms = support::kernel_forms();
  forms.push_back(nullptr);
  const kernels::recurrent_form* const form = GENERATE_COPY(from_range(forms));
  const forced_form forced(form);
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(1, most)(random);
  };
  for (int round = 0; round != support::rounds(10, 40); ++round) {
    const auto kind = static_cast<call>(round % 5);
    typename TestType::options options(up_to(13), up_to(round % 8 == 0 ? 40 : 13));
    options.num_layers(up_to(3)).bidirectional(up_to(2) == 1).batch_first(up_to(2) == 1);
    options.bias(up_to(4) != 1);
    // LibTorch has no call for padded rows, and so no mask to compare with.
    const bool padded = kind == call::padded || kind == call::padded_last_step;
    if (options.num_layers() > 1 && !padded && up_to(2) == 1) options.dropout(0.3);
    const std::int64_t steps = up_to(36);
    const std::int64_t batch = up_to(35);
    twins<TestType> both(options, steps, batch, up_to(2) == 1);
    const std::int64_t twist = up_to(6);
    if (twist == 1) both.x *= 30;  // most gates saturate
    if (twist == 2) both.x *= 1e-6;
    if (twist == 3) both.x[0][0][0] = std::numeric_limits<float>::quiet_NaN();
    if (twist == 4) both.x = both.x.transpose(0, 2).contiguous().transpose(0, 2);
    CAPTURE(form != nullptr ? form->name : "LibTorch", round, twist, steps, batch, *both.tuned);
    both.require_same(kind);
  }
}

TEMPLATE_TEST_CASE("long sequences match too, and keep a fraction of their gates", "", lstm, gru) {
  auto forms = kernels::supported_forms();
  if (!support::runs_long()) forms.resize(1);
  const forced_form forced(GENERATE_COPY(from_range(forms)));
  twins<TestType> both(typename TestType::options(2, 16).bidirectional(true), 410, 125, true);
  both.require_same(GENERATE(call::forward, call::padded_last_step));

  const auto kind = TestType::state_parts == 2 ? kernels::cell::lstm : kernels::cell::gru;
  const kernels::work_plan plan({kind, 410, 125, 2, 16}, 16);
  CHECK(plan.tape_floats < 410 * 125 * 4 * 16 / 20);
}

TEMPLATE_TEST_CASE("a large batch matches, in the form that is chosen for it", "", lstm, gru) {
  twins<TestType> both(typename TestType::options(3, 7).bidirectional(true), 21,
                       GENERATE(127, 128, 157), true);
  if (GENERATE(false, true)) both.x = both.x.transpose(0, 1).contiguous().transpose(0, 1);
  both.require_same(GENERATE(call::forward, call::last_step));
}

TEST_CASE("only a large, full batch of equal lengths gets the wide form") {
  using drover::detail::recurrent::form_for;
  const kernels::recurrent_form* const form = GENERATE(from_range(kernels::supported_forms()));
  if (form->lanes != 8 && form->lanes != 16) return;
  CHECK(form_for(form, 128, false)->lanes == 32);
  CHECK(form_for(form, 157, false)->lanes == 32);
  CHECK(form_for(form, 128, true) == form);
  CHECK(form_for(form, 96, false) == form);
  CHECK(form_for(form, 130, false) == form);
}

TEST_CASE("a large tape's memory is used again once it is free, and little of it lies idle") {
  using drover::detail::recurrent::tape_memory;
  tape_memory memory;
  constexpr std::int64_t floats = 900'000;
  Tensor first = memory.new_tape(floats).fill_(1);
  const void* const place = first.const_data_ptr();
  const Tensor view = first.slice(0, 1);
  first.reset();
  CHECK(memory.new_tape(floats).fill_(2).const_data_ptr() != place);
  CHECK(view.eq(1).all().item<bool>());

  const void* const free_place = memory.new_tape(floats).const_data_ptr();
  CHECK(memory.idle_bytes() == 2 * tape_memory::huge_page);
  CHECK(memory.new_tape(floats + 1).const_data_ptr() == free_place);

  tensors many(40);
  for (Tensor& each : many) each = memory.new_tape(floats);
  CHECK(memory.idle_bytes() == 0);
  many.clear();
  CHECK(memory.idle_bytes() == tape_memory::most_idle_bytes);
}

TEMPLATE_TEST_CASE("huge and infinite inputs saturate as in LibTorch", "", lstm, gru) {
  const forced_form forced(GENERATE(from_range(support::kernel_forms())));
  twins<TestType> both(typename TestType::options(3, 5), 6, 9, false);
  both.x[1][2][0] = 1e30;
  both.x[2][3][1] = -1e30;
  both.x[3][4][2] = std::numeric_limits<float>::infinity();
  both.require_same(call::forward);
}

TEMPLATE_TEST_CASE("gradients of gradients match", "", lstm, gru) {
  const call kind = GENERATE(call::forward, call::padded_last_step, call::packed);
  twins<TestType> both(typename TestType::options(3, 4).num_layers(2).bidirectional(true), 5, 3,
                       true);
  both.initial.assign(both.initial.size(), both.initial.front());
  const tensors leaves = both.leaves();
  const auto penalty = [&](const tensors& results) {
    return torch::autograd::grad({results[0].square().sum()}, leaves, {}, true, true);
  };
  require_close(with_gradients(penalty(both.by_drover(kind)), leaves, both.tuned->parameters()),
                with_gradients(penalty(both.by_libtorch(kind)), leaves, both.stock->parameters()));
}

TEMPLATE_TEST_CASE("gradients that are zero or negated only by a flag are read rightly", "", lstm,
                   gru) {
  const call kind = GENERATE(call::forward, call::last_step);
  twins<TestType> both(typename TestType::options(3, 4), 5, 8, false);
  const tensors leaves = both.leaves();
  const Tensor result = both.by_drover(kind)[0];
  const Tensor slope = torch::randn(result.sizes());
  const auto gradient = [&](const Tensor& of, const Tensor& given) {
    return torch::autograd::grad({of}, leaves, {given}, /*retain_graph=*/true)[0];
  };
  CHECK(gradient(result, at::_neg_view(slope)).equal(-gradient(result, slope)));
  CHECK(gradient(result.sgn(), slope).count_nonzero().template item<std::int64_t>() == 0);
}

TEMPLATE_TEST_CASE("results do not depend on the number of threads", "", lstm, gru) {
  twins<TestType> both(typename TestType::options(3, 9), GENERATE(20, 700), GENERATE(100, 128),
                       true);
  const call kind = GENERATE(call::forward, call::padded);  // with wide blocks, and without
  const tensors leaves = both.leaves();
  const int usual = at::get_num_threads();
  const auto with_threads = [&](int count) {
    at::set_num_threads(count);
    const tensors results = both.by_drover(kind);
    tensors all = both.tuned->parameters();
    all.insert(all.end(), leaves.begin(), leaves.end());
    all = torch::autograd::grad(results, all, results);
    all.insert(all.end(), results.begin(), results.end());
    at::set_num_threads(usual);
    return all;
  };
  const tensors alone = with_threads(1);
  for (const int count : {2, 5}) {
    const tensors shared = with_threads(count);
    for (std::size_t i = 0; i != alone.size(); ++i) CHECK(torch::equal(shared[i], alone[i]));
  }
  // No thread is left flushing denormal numbers.
  CHECK((torch::full({1 << 20}, 1e-30F) * 1e-10F).count_nonzero().item<std::int64_t>() == 1 << 20);
}

TEMPLATE_TEST_CASE("padding is never read, and a bad length is named", "", lstm, gru) {
  const forced_form forced(GENERATE(kernels::supported_forms().front(), nullptr));
  twins<TestType> both(typename TestType::options(2, 3).bidirectional(true), 4, 2, false);
  both.lengths = torch::tensor({2, 4}, torch::kInt32);
  both.x.select(1, 0).slice(0, 2).fill_(std::numeric_limits<float>::quiet_NaN());
  const tensors leaves = both.leaves();
  for (const Tensor& each :
       with_gradients(both.by_drover(call::padded), leaves, both.tuned->parameters())) {
    CHECK(each.isfinite().all().template item<bool>());
  }
  const auto with = [&](const Tensor& lengths) { return both.tuned->last_step(both.x, lengths); };
  CHECK_THROWS_WITH(with(torch::tensor({2, 5})), ContainsSubstring("sample 1 has length 5"));
  CHECK_THROWS_WITH(with(torch::tensor({0, 1})), ContainsSubstring("sample 0 has length 0"));
  CHECK_THROWS_WITH(with(torch::tensor({1, 1, 1, 1})), ContainsSubstring("batch_first"));
  CHECK_THROWS_WITH(with(torch::tensor({1.0, 2.0})), ContainsSubstring("whole number"));
}

TEMPLATE_TEST_CASE("a layer has LibTorch's names and first weights, and clones as itself", "", lstm,
                   gru) {
  twins<TestType> both(typename TestType::options(3, 4).num_layers(2).bidirectional(true), 5, 8,
                       false);
  const drover::tensor_dict ours = drover::state_dict(both.tuned);
  REQUIRE(both.tuned->named_parameters().keys() == both.stock->named_parameters().keys());
  for (const auto& [name, weight] : drover::state_dict(both.stock))
    CHECK(weight.equal(ours.at(name)));

  const Tensor before = std::get<0>(both.tuned(both.x));
  const typename TestType::tuned copy(
      std::dynamic_pointer_cast<typename TestType::tuned::Impl>(both.tuned->clone()));
  torch::nn::Sequential chain(both.tuned);
  chain = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(chain->clone());
  for (const Tensor& weight : both.tuned->parameters()) weight.detach().zero_();
  CHECK(std::get<0>(copy.ptr()->forward(both.x)).equal(before));
  CHECK(std::get<0>(chain->forward<decltype(both.tuned(both.x))>(both.x)).equal(before));
}

TEMPLATE_TEST_CASE("frozen weights, a second backward pass and no graph at all", "", lstm, gru) {
  twins<TestType> both(typename TestType::options(3, 4), 20, 8, false);
  const Tensor x = both.leaves().back();
  const Tensor wanted = torch::autograd::grad({both.by_libtorch(call::last_step)[0].sum()}, {x})[0];
  for (const Tensor& weight : both.tuned->parameters()) weight.set_requires_grad(false);
  const Tensor last = both.tuned->last_step(x);
  for (const bool keep : {true, false}) {
    require_close(torch::autograd::grad({last.sum()}, {x}, {}, keep), {wanted});
  }
  const c10::InferenceMode inference;
  CHECK(both.tuned->last_step(x).equal(last));
}

TEMPLATE_TEST_CASE("LibTorch's code runs where the kernel does not pay or apply", "", lstm, gru) {
  const auto same_bits = [](twins<TestType>& both) {
    return both.by_drover(call::forward)[0].equal(both.by_libtorch(call::forward)[0]);
  };
  twins<TestType> small(typename TestType::options(3, 9), 10, 16, false);
  twins<TestType> wide(typename TestType::options(3, 256), 10, 16, false);
  CHECK(from_kernel(small.tuned->last_step(small.x)));
  CHECK_FALSE(from_kernel(wide.tuned->last_step(wide.x)));
  CHECK(same_bits(wide));

  CHECK_THROWS_WITH(small.tuned(torch::zeros({10, 16, 4})), ContainsSubstring("input_size"));
  CHECK_THROWS_WITH(small.tuned(torch::zeros({10, 3})), ContainsSubstring("3 dimensions"));
  CHECK_THROWS_WITH(small.tuned(small.x, TestType::join(tensors(2, torch::zeros({1, 15, 9})))),
                    ContainsSubstring("Expected hidden"));
  small.x = small.x.to(torch::kFloat64);
  small.tuned->to(torch::kFloat64);
  small.stock->to(torch::kFloat64);
  CHECK(same_bits(small));
}

TEST_CASE("an LSTM with projections runs on LibTorch's code") {
  twins<lstm> both(lstm::options(3, 9).proj_size(2), 10, 16, false);
  both.require_same(call::padded_last_step);
}

TEST_CASE("a model learns on the new layers, and PyTorch loads its weights") {
  torch::manual_seed(1);
  torch::nn::Module net;
  drover::nn::LSTM first = net.register_module(
      "lstm", drover::nn::LSTM(lstm::options(2, 6).num_layers(2).bidirectional(true)));
  drover::nn::GRU second = net.register_module("gru", drover::nn::GRU(12, 3));
  const auto predict = [&](const Tensor& x) { return second->last_step(std::get<0>(first(x))); };
  const Tensor x = torch::randn({7, 32, 2});
  const Tensor target = x[0].sum(1, true).tanh().expand({-1, 3});
  drover::optim::Adam adam(net.parameters(), 0.02);
  for (int step = 0; step != 80; ++step) {
    adam.zero_grad();
    torch::mse_loss(predict(x), target).backward();
    adam.step();
  }
  CHECK(torch::mse_loss(predict(x), target).item<double>() < 0.1 * target.var().item<double>());

  const support::scratch dir;
  drover::save_state_dict(dir / "weights.safetensors", drover::state_dict(net));
  drover::save_state_dict(dir / "run.safetensors", {{"x", x}, {"y", predict(x)}});
  support::run_python({TRAINED_MODEL_SCRIPT, dir.path()});
}
