#pragma once

// Calls each member's function, records what it asks for, and sorts the members into stacks by
// that.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <drover/generator.hpp>
#include <drover/train/detail/stack/home.hpp>
#include <drover/train/detail/stack/stack_step.hpp>
#include <drover/train/detail/stack/stacker.hpp>
#include <drover/train/detail/step/staged_stepper.hpp>

namespace drover::detail::stacks {

class recording_stacker final : public stacker {
 public:
  explicit recording_stacker(const std::vector<entrant>& entrants) {
    members_.reserve(entrants.size());
    for (const entrant& each : entrants) {
      auto& step = static_cast<steps::staged_stepper&>(*each.step);
      members_.push_back(
          {&step, each.seed, each.trial, member_optimiser(step.stages().optimiser())});
    }
  }

  Tensor step(std::span<const turn> turns, member_function loss_of) override {
    const c10::AutoGradMode with_gradients(true);
    const std::vector<part> parts = run(turns, loss_of, std::nullopt);
    if (parts.size() == 1) return parts.front().results.flatten();
    std::vector<Tensor> losses;
    std::vector<std::int64_t> order(turns.size());
    for (std::int64_t next = 0; const part& each : parts) {
      losses.push_back(each.results.flatten());
      for (const std::size_t place : each.places) order[place] = next++;
    }
    return at::cat(losses).index_select(0, upload(order, losses.front().device()));
  }

  std::vector<Tensor> predict(std::span<const turn> turns, member_function function,
                              std::int64_t round) override {
    const at::NoGradGuard no_grad;
    std::vector<Tensor> all(turns.size());
    for (const part& each : run(turns, function, round)) {
      for (std::int64_t row = 0; const std::size_t place : each.places)
        all[place] = each.results[row++];
    }
    return all;
  }

  [[nodiscard]] std::string describe(std::size_t index) const override {
    const member& one = members_.at(index);
    return one.note.empty() ? one.step->describe() : one.note;
  }

 private:
  /// Larger models keep a GPU busy by themselves, and would only need more memory together.
  static constexpr std::int64_t most_weights = 1 << 21;

  struct member {
    steps::staged_stepper* step;
    std::uint64_t seed;
    std::size_t trial;
    member_optimiser optimiser;
    std::string note{};
  };

  /// What one member's function has asked for in this step.
  struct request {
    std::size_t place;  // among the turns
    std::size_t member;
    std::uint64_t noise;
    std::shared_ptr<script> calls{};
    std::vector<Tensor> outside{};
    std::vector<c10::IValue> numbers{};  // the script's shared ones, and then its lifted ones
    std::vector<stack_form::weight> weights{};
    std::vector<std::int64_t*> counts{};  // of those weights' steps
    std::vector<float> row{};             // of `stack_inputs::numbers`
  };

  /// The results for some of the turns.
  struct part {
    std::vector<std::size_t> places;
    Tensor results;
  };

  using key = std::vector<std::int64_t>;

  /// With a `round` it predicts, and otherwise it trains.
  std::vector<part> run(std::span<const turn> turns, member_function function,
                        std::optional<std::int64_t> round) {
    const kept_generators callers;
    const autocast only_in_the_loss(at::kFloat);
    if (steps_.size() > 256 + (4 * members_.size())) steps_.clear();
    std::vector<part> parts;
    std::vector<request> recorded;
    for (std::size_t place = 0; place != turns.size(); ++place) {
      member& one = members_.at(turns[place].member);
      request asked{place, turns[place].member,
                    generator(one.seed).fork(round ? -1 - *round : one.step->taken++)()};
      seed_torch(asked.noise);
      const Tensor result = record(asked, turns[place].batch, function, !round);
      if (result.defined()) {
        parts.push_back({{place}, result.unsqueeze(0)});
      } else {
        find_home(asked.member);
        recorded.push_back(std::move(asked));
      }
    }
    std::map<key, std::vector<request>> stacks;
    for (request& asked : recorded) {
      key kind = prepare(asked, !round);
      stacks[std::move(kind)].push_back(std::move(asked));
    }
    for (auto& [kind, requests] : stacks) run_stack(kind, requests, !round, parts);
    return parts;
  }

  /// Fills in the request, or else runs the member alone and returns its result.
  Tensor record(request& asked, at::TensorList batch, member_function function, bool learns) {
    member& one = members_[asked.member];
    steps::step_stages& stages = one.step->stages();
    const auto own = [&](at::TensorList given) { return function(asked.member, given); };
    const char* obstacle = one.optimiser.refresh();
    if (stages.options().accumulate > 1 || stages.scales())
      obstacle = "it accumulates gradients, or is in float16";
    const std::vector<slot>& slots = one.optimiser.slots();
    const bool on_cpu = !slots.empty() && slots.front().weight.is_cpu();
    if (obstacle != nullptr || on_cpu) {
      if (!learns) return own(batch);
      Tensor loss = one.step->step(own, batch);
      if (!on_cpu)
        note(one, concat("It trains alone, because ", obstacle, ". ", one.step->describe()));
      return loss;
    }

    if (!recorder_) recorder_.emplace(treatment_of, slots.front().weight.device());
    for (const slot& each : slots) each.weight.mutable_grad().reset();
    const auto [result, end] =
        recorder_->defer([&] { return learns ? stages.forward(own, batch) : own(batch); });
    if (end != nullptr) {
      if (!end->made)
        end->made =
            std::make_shared<script>(recorder_->pending(), result, slots.front().weight.device());
      asked.calls = std::static_pointer_cast<script>(end->made);
      const std::string why = take_operands(asked, learns && !result.requires_grad());
      why.empty() ? recorder_->done() : recorder_->give_up(why.c_str());
      if (why.empty()) return {};
    }
    if (!learns) return result;
    note(one, concat("It trains alone on LibTorch, because ", recorder_->reason(), '.'));
    return one.step->finish(result, true);
  }

  /// Gives the request what its recorded calls read. Returns any obstacle to making them.
  std::string take_operands(request& asked, bool learns_nothing) {
    const record::pending_calls& pending = recorder_->pending();
    std::string why = learns_nothing ? "nothing in it learns" : asked.calls->obstacle;
    for (const record::external& each : pending.externals) {
      asked.outside.push_back(each.tensor);
      if (each.learns && !members_[asked.member].optimiser.find(each.tensor))
        why = "it has a weight that is not in its optimiser";
    }
    for (const auto* list : {&asked.calls->shared, &asked.calls->lifted}) {
      for (const script::number& each : *list)
        asked.numbers.push_back(pending.arguments[each.pending]);
    }
    return why;
  }

  /// Brings the member's weights to their home. Returns all that its companions must agree in.
  key prepare(request& asked, bool learns) {
    const member& one = members_[asked.member];
    const home& at_home = home_of(asked.member);
    const std::int64_t row = at_home.rows.at(asked.member).number;
    const double limit = one.step->stages().options().clip_norm;
    key kind{std::bit_cast<std::int64_t>(asked.calls.get()), one.optimiser.floats(), learns,
             one.optimiser.is_adaptive(), limit > 0};
    asked.row = {static_cast<float>(limit)};
    std::pair<const void*, std::int64_t> rule_is_for;
    for (const slot& each : one.optimiser.slots()) {
      const auto found = std::ranges::find_if(
          asked.outside, [&](const Tensor& used) { return used.is_same(each.weight); });
      if (found == asked.outside.end()) continue;
      at_home.adopt(*found, each, row, 0);
      if (learns) {
        const member_optimiser::state state = one.optimiser.state_of(each);
        for (std::size_t m = 0; m != 2; ++m) {
          if (state.moments[m] != nullptr)
            at_home.adopt(*state.moments[m], each, row, static_cast<std::int64_t>(m) + 1);
        }
        asked.counts.push_back(state.steps);
        if (const std::pair<const void*, std::int64_t> now{each.options, state.next};
            std::exchange(rule_is_for, now) != now) {
          for (const double number : std::bit_cast<std::array<double, rule_size>>(
                   one.optimiser.rule_for(each, state.next))) {
            asked.row.push_back(static_cast<float>(number));
          }
        }
      }
      const auto& weight = asked.weights.emplace_back(
          stack_form::weight{static_cast<std::size_t>(found - asked.outside.begin()), each.offset,
                             (std::ssize(asked.row) / rule_size) - 1});
      kind.insert(kind.end(),
                  {static_cast<std::int64_t>(weight.outside), weight.offset, weight.run});
    }
    for (std::size_t i = 0; i != asked.numbers.size(); ++i) {
      const double number = asked.numbers[i].toScalar().toDouble();
      i < asked.calls->shared.size() ? kind.push_back(std::bit_cast<std::int64_t>(number))
                                     : asked.row.push_back(static_cast<float>(number));
    }
    if (one.optimiser.floats() > most_weights)
      asked.calls->alone = "it is large enough to keep a GPU busy";
    return kind;
  }

  [[nodiscard]] const home& home_of(std::size_t index) const {
    return homes_.at(members_[index].optimiser.floats());
  }

  /// A home is never given other tenants, since weights that are frozen now may still live in it.
  void find_home(std::size_t index) {
    const std::int64_t floats = members_[index].optimiser.floats();
    home& found = homes_[floats];
    if (found.rows.contains(index) && found.rows.at(index).holds(members_[index].optimiser.slots()))
      return;
    found = {};
    for (std::size_t i = 0; i != members_.size(); ++i) {
      member_optimiser& other = members_[i].optimiser;
      if (other.refresh() == nullptr && other.floats() == floats)
        found.rows.emplace(i, home::row{std::ssize(found.rows), other.slots()});
    }
    found.memory = members_[index].optimiser.slots().front().weight.new_zeros(
        {std::ssize(found.rows), 3, floats});
  }

  /// If the calls cannot be made for all at once, it makes them for each.
  void run_stack(key kind, std::span<request> requests, bool learns, std::vector<part>& parts) {
    script& calls = *requests.front().calls;
    if (write_to_one_tensor(requests)) calls.alone = "its companions write to the same tensor";
    if (requests.size() > 1 && !calls.alone.empty()) {
      for (request& each : requests) run_stack(kind, {&each, 1}, learns, parts);
      return;
    }
    const request& first = requests.front();
    const member& leader = members_[first.member];
    const std::size_t own_size = kind.size();
    kind.push_back(std::ssize(requests));
    // A graph for one member may have its rates built in, where LibTorch draws the masks.
    for (std::size_t i = 0; !calls.alone.empty() && i != calls.lifted.size(); ++i) {
      kind.push_back(
          std::bit_cast<std::int64_t>(first.numbers[calls.shared.size() + i].toDouble()));
    }
    stack_step& step =
        steps_
            .try_emplace(kind, stack_form{first.calls, first.weights, learns,
                                          leader.optimiser.is_adaptive(), first.row.front() > 0})
            .first->second;
    const home& at_home = home_of(first.member);
    std::vector<std::int64_t> rows;
    for (const request& each : requests) rows.push_back(at_home.rows.at(each.member).number);
    const Tensor index = upload(rows, at_home.memory.device());
    stack_inputs inputs = gather(requests, at_home.memory.index_select(0, index));
    const auto reseed = [&] { seed_torch(first.noise); };
    part done;
    try {
      reseed();
      done.results = step.run(inputs, first.numbers, reseed);
    } catch (const c10::Error& refusal) {
      if (requests.size() == 1 || classify_torch_error(refusal) != fault::none) throw;
      calls.alone = concat(step.place() != nullptr ? step.place()->name() : "its backward pass",
                           " cannot be stacked");
      kind.resize(own_size);
      return run_stack(std::move(kind), requests, learns, parts);
    }
    if (learns) at_home.memory.index_copy_(0, index, inputs.state);
    scatter(inputs, requests);
    for (const request& each : requests) done.places.push_back(each.place);
    if (learns) count_step(requests, step);
    parts.push_back(std::move(done));
  }

  /// Tells each member's optimiser of the step, and notes how it was taken.
  void count_step(std::span<const request> requests, const stack_step& step) {
    const std::string& alone = requests.front().calls->alone;
    const std::string words = concat(
        alone.empty() ? "It is stacked" : "It trains alone, because " + alone, step.describe());
    for (const request& each : requests) {
      for (std::size_t w = 0; w != each.counts.size(); ++w) {
        if (each.counts[w] != nullptr && step.reached(w)) ++*each.counts[w];
      }
      // A short last batch says less than the steps before it.
      if (!members_[each.member].note.starts_with(words)) note(members_[each.member], words + '.');
    }
  }

  static bool write_to_one_tensor(std::span<const request> requests) {
    std::set<const void*> targets;
    for (const request& each : requests) {
      for (std::size_t i = 0; i != each.outside.size(); ++i) {
        if (each.calls->written[i] && !targets.insert(each.outside[i].const_data_ptr()).second)
          return true;
      }
    }
    return false;
  }

  static std::vector<Tensor> column(std::span<const request> requests, std::size_t outside) {
    std::vector<Tensor> all;
    all.reserve(requests.size());
    for (const request& each : requests) all.push_back(each.outside[outside]);
    return all;
  }

  static stack_inputs gather(std::span<const request> requests, Tensor state) {
    const at::NoGradGuard no_grad;
    std::vector<float> numbers;
    std::vector<std::int32_t> noise;
    for (const request& each : requests) {
      numbers.insert(numbers.end(), each.row.begin(), each.row.end());
      noise.insert(noise.end(), {static_cast<std::int32_t>(each.noise),
                                 static_cast<std::int32_t>(each.noise >> 32U)});
    }
    const at::Device device = state.device();
    stack_inputs inputs{std::move(state),
                        upload(numbers, device).view({std::ssize(requests), -1}),
                        upload(noise, device).view({-1, 2}),
                        {}};
    for (const Tensor& each : requests.front().outside) {
      inputs.outside.push_back(
          each.requires_grad() ? Tensor() : at::stack(column(requests, inputs.outside.size())));
    }
    return inputs;
  }

  /// Brings back what the calls have written, such as a batch norm's statistics.
  static void scatter(const stack_inputs& inputs, std::span<const request> requests) {
    const at::NoGradGuard no_grad;
    for (std::size_t i = 0; i != inputs.outside.size(); ++i) {
      if (requests.front().calls->written[i])
        at::_foreach_copy_(column(requests, i), inputs.outside[i].unbind());
    }
  }

  static void note(member& one, const std::string& words) {
    if (one.note != words) trials::steps_so_far().stacked[one.trial] = one.note = words;
  }

  std::vector<member> members_;
  std::optional<record::recorder> recorder_;
  std::map<std::int64_t, home> homes_;  // by the count of weights
  std::map<key, stack_step> steps_;
};

}  // namespace drover::detail::stacks
