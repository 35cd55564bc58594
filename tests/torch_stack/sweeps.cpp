// Stacks of real models in a sweep. tests/tuning has how the stacks are chosen.

#include <string_view>

#include "stacked_sweep.hpp"
#include "support/rounds.hpp"

namespace stacked {
namespace {

drover::pool_options on_the_cpu() {
  return {.workers = 2, .threads_per_worker = 1, .devices = "cpu"};
}

TEST_CASE("no bit of a member depends on its stack, on a stop or on others being pruned") {
  drover::process_pool pool{on_the_cpu()};
  const support::scratch dir;
  const results alone = run(pool, {.dir = dir / "alone", .stack_size = 1});
  require_same(run(pool, {.dir = dir / "default"}), alone);
  const results stopped =
      run(pool, {.dir = dir / "stopped", .stack_size = 3}, {.stops = dir / "once"});
  require_same(stopped, alone);
  CHECK(support::occurrences(support::journal_of(dir / "stopped"), "\"interrupted\"") > 0);

  const results pruned =
      run(pool, {.dir = dir / "pruned", .asha = drover::asha{.reduction = 2}, .stack_size = 4});
  require_same(pruned, alone);
  CHECK_THAT(pruned.summary(), ContainsSubstring("by asha") && ContainsSubstring("completed"));
}

TEST_CASE("kills of a stacked sweep leave the weights of an unbroken one") {
  check_kills(support::rounds(6, 100));
}

/// It trains on the rate of its config, and a fork goes on with its own.
template <class Running, class Configs>
auto descend(Running& running, const Configs& configs, int epochs) {
  constexpr bool alone = std::same_as<Running, drover::trial>;
  const auto learn = [&](auto& net, auto& optimiser, auto report) {
    drover::checkpoint state{running, net, optimiser};
    for ([[maybe_unused]] const int epoch : running.epochs(epochs)) {
      optimiser.zero_grad();
      const Tensor loss = net->weight.square().flatten(-2).sum(-1);
      loss.sum().backward();
      optimiser.step();
      report(loss);
      state.save();
    }
  };
  if constexpr (alone) {
    nn::Linear net(3, 2);
    torch::optim::SGD sgd(net->parameters(), configs.lr);
    learn(net, sgd, [&](const Tensor& loss) { running.report("loss", loss.item<double>()); });
    return drover::state_dict(net);
  } else {
    stack::Linear net(running, 3, 2);
    stack::SGD sgd(net->parameters(), drover::each(configs, &config::lr));
    learn(net, sgd, [&](const Tensor& losses) { running.report("loss", losses); });
    std::vector<drover::tensor_dict> all;
    while (all.size() != running.size()) all.push_back(stack::state_dict(net, std::ssize(all)));
    return all;
  }
}

constexpr auto descend_alone = descend<drover::trial, config>;
constexpr auto descend_stacked = descend<drover::trial_group, std::vector<config>>;

TEST_CASE("members start as their trials would alone, and a fork takes its own rate") {
  drover::process_pool pool{on_the_cpu()};
  const support::scratch dir;
  const auto population = [] {
    return drover::pbt{drover::search_space<config>{}.log_uniform(&config::lr, 0.01, 0.3),
                       {.members = 4, .interval = 1}};
  };
  drover::sweep_options options{.dir = dir / "alone", .minimize = "loss", .quiet = true};
  options.train_longer = {.epochs = 6, .best = 2};
  const auto alone = drover::sweep<descend_alone>(pool, population(), options, 4);
  options.dir = dir / "stacked";
  options.stack_size = 4;
  const auto stacked = drover::sweep<descend_stacked>(pool, population(), options, 4);
  INFO(stacked.summary());
  REQUIRE((stacked.finished() && stacked.size() == 7 && alone.size() == 7));
  for (std::size_t rank = 0; rank != alone.size(); ++rank) {
    REQUIRE(
        (stacked[rank].number == alone[rank].number && stacked[rank].epochs == alone[rank].epochs));
    CHECK(stacked[rank].value->at("bias").equal(alone[rank].value->at("bias")));
    require_close(stacked[rank].value->at("weight"), alone[rank].value->at("weight"));
  }

  // Neither kind of function takes the other's checkpoints for its own.
  options.train_longer = {.epochs = 8, .best = 1};
  options.dir = dir / "alone";
  CHECK_THAT(drover::sweep<descend_stacked>(pool, population(), options, 4).summary(),
             ContainsSubstring("saved by a function that takes a single trial"));
  options.dir = dir / "stacked";
  options.stack_size = 0;
  CHECK_THAT(drover::sweep<descend_alone>(pool, population(), options, 4).summary(),
             ContainsSubstring("saved by a function that takes a trial_group"));
}

/// What it keeps changes its dtype, ceases to be shared, and is referred into. A fork of it has
/// another shape.
std::vector<std::vector<double>> reassign(drover::trial_group& group,
                                          const std::vector<config>& configs) {
  const Tensor zeros = torch::zeros(std::ssize(configs));
  Tensor up = zeros;
  Tensor down = zeros;
  Tensor halves = torch::full({std::ssize(configs)}, 0);
  std::vector<std::map<int, double>> sums(group.size(), {{0, 0}});
  std::int64_t width = drover::common(configs, &config::width);
  drover::checkpoint state{group, up, down, halves, sums, width};
  double& first_sum = sums.front().at(0);
  for ([[maybe_unused]] const int epoch : group.epochs(3)) {
    up = up + 1;
    down = down - 1;
    halves = halves + 0.5;
    first_sum += 1;
    for (std::size_t i = 1; i != sums.size(); ++i) sums[i].at(0) += 1;
    group.report("loss", drover::each(configs, &config::width));
    state.save();
  }
  std::vector<std::vector<double>> all;
  for (std::int64_t i = 0; const auto& own : sums) {
    all.push_back({up[i].item<double>(), down[i].item<double>(), halves[i].item<double>(),
                   own.at(0), static_cast<double>(width)});
    ++i;
  }
  return all;
}

TEST_CASE("kept values come back as they were saved, but for a fork's own settings") {
  drover::process_pool pool{on_the_cpu()};
  const auto space = drover::search_space<config>{}.integer(&config::width, 100, 1000);
  const auto got = drover::sweep<reassign>(
      pool, drover::pbt{space, {.members = 4, .interval = 1}},
      {.dir = support::scratch().path(), .minimize = "loss", .quiet = true, .repeats = 2});
  INFO(got.summary());
  REQUIRE((got.finished() && got.size() == 6));
  for (const auto& each : got) {
    const double done = each.epochs;
    CHECK(each.value ==
          std::vector{done, -done, done / 2, done, static_cast<double>(each.config.width)});
  }
}

/// Its weights and Adam's moments take 190 KiB.
std::vector<std::size_t> train_wide(drover::trial_group& group,
                                    const std::vector<config>& configs) {
  stack::Linear net(group, 126, 128);
  stack::Adam adam(net->parameters(), drover::each(configs, &config::lr));
  const drover::checkpoint state{group, net, adam};
  return std::vector(group.size(), group.size());
}

TEST_CASE("unless its size is given, a stack of large models is cut down to fit the cache") {
  drover::process_pool pool{on_the_cpu()};
  for (const std::size_t given : {0U, 16U}) {
    const auto got = drover::sweep<train_wide>(
        pool, std::vector<config>(32),
        {.dir = support::scratch().path(), .quiet = true, .stack_size = given});
    CHECK_THAT(got.summary(), !ContainsSubstring("warning"));
    for (const auto& each : got) CHECK(each.value == (given == 0 ? 8 : given));
  }
}

struct taped_run {
  std::size_t stack_size = 0;
  int batches = 0;
  drover::tensor_dict weights;
};

/// A batch leaves 0.4 MiB of records for each layer of a member, unless it only "predicts".
std::vector<taped_run> train_long(drover::trial_group& group, const std::vector<config>& configs,
                                  const drover::shared_tensor& x, const std::string& how) {
  stack::LSTM lower(group, nn::LSTMOptions(1, 4).num_layers(2).batch_first(true));
  stack::LSTM upper(group, nn::LSTMOptions(4, 4).batch_first(true));
  nn::ModuleList net(lower, upper);
  stack::SGD sgd(net->parameters(), drover::each(configs, &config::lr));
  drover::prefetch_queue batches{drover::rows(x), {.batch_size = 32}};
  drover::checkpoint state{group, net, sgd, batches};
  const torch::AutoGradMode mode(how != "predicts");
  int count = 0;  // which the checkpoint lacks
  for (const int epoch : group.epochs(1)) {
    for (const auto& [inputs] : drover::as_torch(batches.epoch(epoch))) {
      group.interruption_point();
      const Tensor loss = upper->last_step(std::get<0>(lower(stack::for_all(inputs)))).sum();
      if (loss.requires_grad()) loss.backward();
      sgd.step();
      group.report_step("rate", count++, drover::each(configs, &config::lr));
      if (how == "saves") state.save_mid_epoch();
    }
  }
  std::vector<taped_run> all;
  while (all.size() != group.size()) {
    all.push_back({group.size(), count, stack::state_dict(net, std::ssize(all))});
  }
  return all;
}

TEST_CASE("so is a stack that records long sequences, and its results stay the same") {
  if (drover::detail::recurrent::chosen_kernel().form == nullptr) SKIP("this build has no kernel");
  drover::process_pool pool{on_the_cpu()};
  const auto x = drover::to_shared(drover::arena(), torch::rand({64, 120, 1}));
  const auto sweep = [&](std::size_t size, const char* how) {
    return drover::sweep<train_long>(
        pool, std::vector<config>(32, {.lr = 0.01}),
        {.dir = support::scratch().path(), .quiet = true, .stack_size = size}, x, how);
  };
  const auto chosen = sweep(0, "learns");
  const auto given = sweep(16, "learns");
  CHECK_THAT(chosen.summary(), !ContainsSubstring("warning"));
  REQUIRE((chosen.finished() && given.finished()));
  for (std::size_t i = 0; i != chosen.size(); ++i) {
    const taped_run& cut = chosen[i].value.value();
    const taped_run& whole = given[i].value.value();
    CHECK((cut.stack_size == 8 && whole.stack_size == 16 && cut.batches == 2));
    for (const auto& [name, weight] : whole.weights) CHECK(cut.weights.at(name).equal(weight));
  }
  for (const char* const how : {"predicts", "saves"}) {
    for (const auto& each : sweep(0, how)) {
      CHECK((each.value.value().stack_size == 16 && each.value.value().batches == 2));
    }
  }
}

void misuse(drover::trial_group& group, const std::vector<config>& /*configs*/,
            const std::string& how) {
  stack::Sequential net(stack::Linear(group, 2, 1));
  if (how == "shared layer") net->push_back(nn::Linear(1, 1));
  Tensor loose = torch::ones({how == "loose tensor" ? 5 : 1});
  const stack::Linear forgotten(group, 2, 1);
  stack::SGD sgd(forgotten->parameters(), std::vector{0.1});
  const drover::checkpoint state{group, net, loose, sgd};
}

TEST_CASE("a group's checkpoint refuses what it could not give back") {
  drover::process_pool pool{on_the_cpu()};
  const auto summary_of = [&](const char* how) {
    return drover::sweep<misuse>(pool, std::vector<config>(1),
                                 {.dir = support::scratch().path(), .quiet = true}, how)
        .summary();
  };
  CHECK_THAT(summary_of("shared layer"), ContainsSubstring("all its members would share"));
  CHECK_THAT(summary_of("loose tensor"), ContainsSubstring("first dimension counts"));
  CHECK_THAT(summary_of("forgotten"), ContainsSubstring("Give its module"));
}

}  // namespace
}  // namespace stacked

int main(int argc, char** argv) {
  drover::init(argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "subject") return stacked::subject_main(argv[2]);
  return Catch::Session().run(argc, argv);
}
