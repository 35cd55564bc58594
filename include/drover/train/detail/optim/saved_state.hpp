#pragma once

#include <concepts>

namespace drover::detail {

/// The base of a class of drover's that a checkpoint holds by saving one plain value.
template <class State>
class saved_state {
 public:
  using state_type = State;

  friend State& state_to_save(saved_state& owner) noexcept { return owner.state_; }

 protected:
  State state_{};
};

template <class T>
concept has_saved_state = std::derived_from<T, saved_state<typename T::state_type>>;

}  // namespace drover::detail
