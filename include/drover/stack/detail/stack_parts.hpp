#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <drover/stack/detail/cache_fit.hpp>
#include <drover/stack/detail/member_parts.hpp>
#include <drover/stack/members.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>
#include <drover/sweep/trial_group.hpp>
#include <drover/train/detail/checkpoint/part_list.hpp>

namespace drover::detail::trials {

/// Cuts a stack's checkpoint into a file for each member, and puts it together from such files.
/// Each has the member's share, and a copy of all that an ordinary `part_list` saves.
///
/// It is that list's last part, so that it is restored whenever the list is.
class stack_parts final : public member_part {
 public:
  stack_parts(trial_group& group, part_list& common)
      : group_(&trial_access::state_of(group)), members_(group), common_(&common) {}

  template <class T>
  void add(T& thing) {
    if constexpr (model_handle<T> || std::derived_from<T, torch::nn::Module>) {
      ++models_;
      take<stacked_model_part>(model_in(thing), models_ > 1 ? concat("model", models_, '/') : "");
    } else if constexpr (requires { optimises_stack(thing); }) {
      add_optimiser(thing, nullptr);
    } else if constexpr (requires { optimises_stack(thing.optimiser()); }) {
      add_optimiser(thing.optimiser(), &resumable_step(thing));
    } else if constexpr (std::same_as<T, torch::Tensor>) {
      take<stacked_tensor_part>(thing);
    } else if constexpr (requires { member_values_part(thing, *group_); }) {
      take<member_values_part<typename T::value_type>>(thing, *group_);
    } else {
      static_assert(
          std::is_scalar_v<T> || std::same_as<T, std::string> || std::same_as<T, at::Generator> ||
              std::derived_from<T, torch::optim::LRScheduler> || handle_of_part<T> ||
              requires { queue_access::line_of(thing); },
          "drover: a group's checkpoint cannot tell which member this part belongs to. Use an "
          "optimiser of drover::stack, by its own type, and a schedule that reads no metric, and "
          "keep other values "
          "in a std::vector with an element for each member");
      common_->add(thing);
    }
  }

  /// Call it once, when this has been added to the list. Returns whether there was anything to
  /// restore.
  bool attach() {
    parts_.push_back(this);
    const tensor_dict all = stacked(&member_part::add_stacked);
    require_all_weights(all);
    group_->prefer_size(stacks::size_for_weights(all));
    group_->prefer_size_later(
        [members = members_] { return stacks::size_for_tapes(state_of(members).tape_bytes); });
    shared_ = common_->variables();
    const json shared_initial = shared_.initial();
    const bool resumed = group_->attach([&](std::size_t member) {
      kept_variables own = shared_;
      own.gather = std::bind_front(&stack_parts::gather, this, member);
      own.restore = std::bind_front(&stack_parts::read, this, member);
      own.initial = [&, member] { return joined(values_of(member), shared_initial); };
      if (member > 0) own.epoch_begins = nullptr;
      return own;
    });
    in_step_ = true;
    if (resumed) copy_in();
    return resumed;
  }

  void add_stacked(tensor_dict& all) override { all["drover/noise"] = state_of(members_).noise; }

  void restore(const json& /*saved*/, restore_context& from) override {
    for_good_ = from.when == restoring::for_good;
    if (in_step_) copy_in();
  }

 private:
  /// The whole stack at one moment, on the host.
  struct snapshot {
    std::uint64_t moment = 0;
    checkpoint_contents stacked{};
    checkpoint_contents common{};
  };

  struct member_file {
    tensor_dict tensors;
    json values;
  };

  template <class Part, class... Arguments>
  void take(Arguments&&... arguments) {
    auto next = std::make_unique<Part>(std::forward<Arguments>(arguments)...);
    parts_.push_back(next.get());
    common_->add_part(std::move(next));
  }

  template <class Stock, class Options>
  void add_optimiser(stacks::optimiser<Stock, Options>& optimiser, steps::stepper* step) {
    optimisers_.push_back(&optimiser);
    take<stacked_optimiser_part<Stock, Options>>(optimiser, step);
  }

  /// Throws `error` for a tensor that has no share for each member.
  [[nodiscard]] tensor_dict stacked(void (member_part::*add_to)(tensor_dict&)) const {
    tensor_dict all;
    for (member_part* each : parts_) (each->*add_to)(all);
    for (const auto& [name, tensor] : all) {
      if (!tensor.defined() || tensor.dim() == 0 || tensor.size(0) != members_.size() ||
          tensor.layout() != torch::kStrided || !fits_safetensors(tensor.scalar_type())) {
        fail("a group's checkpoint cannot hold ", name, ". It must be a dense tensor of a common ",
             "dtype, whose first dimension counts the ", members_.size(), " member(s)");
      }
    }
    return all;
  }

  /// Throws `error` if an optimiser trains what no file would have.
  void require_all_weights(const tensor_dict& saved) const {
    for (stacks::stacked_optimiser* optimiser : optimisers_) {
      for (const auto& each : slots_of(*optimiser)) {
        // NOLINTNEXTLINE(modernize-type-traits): it takes the member `is_same` for the trait
        const auto is_it = [&](const auto& entry) { return entry.second.is_same(each.parameter); };
        if (std::ranges::any_of(saved, is_it)) continue;
        fail("an optimiser has a parameter that the group's checkpoint lacks. Give its module, or ",
             "that tensor, to the checkpoint");
      }
    }
  }

  [[nodiscard]] json values_of(std::size_t member) const {
    json values = json_array();
    for (member_part* each : parts_) add_item(values, each->save_member(member));
    return values;
  }

  static json joined(json own, const json& shared) {
    add_item(own, shared);
    return own;
  }

  /// A GPU's tensors come to the host once for all the members.
  std::shared_ptr<const snapshot> snapshot_for(save_kind kind) {
    std::shared_ptr<const snapshot>& last = snapshots_[kind];
    if (last && last->moment == group_->moment()) return last;
    snapshot fresh{.moment = group_->moment()};
    if (kind == save_kind::best_model) {
      fresh.stacked = contents_of(stacked(&member_part::add_stacked_weights));
    } else {
      const tensor_dict all = stacked(&member_part::add_stacked);
      require_all_weights(all);
      fresh.stacked = contents_of(all);
      fresh.common = shared_.gather(kind);
      fresh.common.common = digest_of(fresh.common.tensors);
    }
    return last = std::make_shared<const snapshot>(std::move(fresh));
  }

  checkpoint_contents gather(std::size_t member, save_kind kind) {
    const auto held = std::make_shared<std::pair<std::shared_ptr<const snapshot>, std::string>>(
        snapshot_for(kind), "");
    const snapshot& whole = *held->first;
    checkpoint_contents own{
        .tensors = whole.common.tensors, .owner = held, .common = whole.common.common};
    for (const auto& [name, tensor] : whole.stacked.tensors) {
      own.tensors.emplace_back(name, tensor[static_cast<std::int64_t>(member)]);
    }
    if (kind != save_kind::best_model) {
      held->second = json_text(values_of(member));
      own.tensors.emplace_back(member_tensor, text_tensor(held->second));
    }
    return own;
  }

  /// The members' files are used only once they are known to be from one place.
  void read(std::size_t member, const tensor_file& file, const restore_request& request) {
    member_file own{.tensors = read_state_dict(file.path()), .values = json_null()};
    if (!own.tensors.contains(member_tensor)) {
      fail("it was saved by a function that takes a single trial. Finish the sweep with that, or ",
           "delete the trial's folder to start it again");
    }
    for (const auto& [name, live] : stacked(&member_part::add_stacked)) {
      const auto found = own.tensors.find(name);
      if (found != own.tensors.end() ? found->second.sizes() == live.sizes().slice(1)
                                     : name.ends_with("/grad")) {
        continue;
      }
      fail("it has no ", name, " of the shape ", c10::str(live.sizes().slice(1)),
           ". Build the model as it was when saved");
    }
    own.values = parse_json(text_in(file, member_tensor));
    // A fork has its own settings among the shared values too.
    const auto amend = [&](json& shared) {
      json both = joined(own.values, shared);
      request.amend(both);
      shared = item_of(both, parts_.size());
    };
    restore_request of_shared{.loop = request.loop};
    if (request.amend) of_shared.amend = amend;
    if (member == 0) shared_.restore(file, of_shared);
    if (request.amend) request.amend(own.values);
    files_[member] = std::move(own);
  }

  void copy_in() {
    for (member_part* each : parts_) {
      each->make_room(stacked(&member_part::add_stacked), files_.at(0).tensors);
    }
    for (const auto& [member, own] : files_) {
      for (std::size_t i = 0; member_part* each : parts_) {
        each->restore_member(member, item_of(own.values, i++));
      }
    }
    for (const auto& [name, live] : stacked(&member_part::add_stacked)) {
      std::vector<torch::Tensor> shares;
      shares.reserve(files_.size());
      for (const auto& [member, own] : files_) shares.push_back(own.tensors.at(name));
      live.detach().copy_(torch::stack(shares));
    }
    if (for_good_) files_.clear();
  }

  group_state* group_;
  stack::members members_;
  part_list* common_;
  std::vector<member_part*> parts_;  // which the list owns
  std::vector<stacks::stacked_optimiser*> optimisers_;
  std::size_t models_ = 0;
  kept_variables shared_;
  std::map<save_kind, std::shared_ptr<const snapshot>> snapshots_;
  std::map<std::size_t, member_file> files_;  // until they are restored for good
  bool in_step_ = false;
  bool for_good_ = false;
};

/// `checkpoint` finds it by its arguments. Returns whether there was anything to restore.
template <class... Parts>
bool attach_stack(trial_group& group, part_list& list, Parts&... parts) {
  auto owned = std::make_unique<stack_parts>(group, list);
  stack_parts& all = *owned;
  (all.add(parts), ...);
  list.add_part(std::move(owned));
  return all.attach();
}

}  // namespace drover::detail::trials
