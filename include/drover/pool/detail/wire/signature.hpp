#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <drover/pool/detail/wire/function_id.hpp>
#include <drover/pool/detail/wire/parcel.hpp>
#include <drover/pool/detail/wire/serialize.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>

// Turns a function named at compile time into a call that another process can make.
namespace drover::detail {

/// The one shape in which a worker runs any function. `state` is what its set-up function made.
using entry_point = parcel (*)(const parcel& arguments, std::shared_ptr<void>& state);

/// A function with its arguments.
struct call {
  entry_point entry = nullptr;
  const function_id* id = nullptr;
  parcel arguments;
};

template <class... Ts>
struct type_list {};

template <class R, class... Ps>
struct function_parts {
  using result = std::remove_cv_t<R>;
  using parameters = type_list<Ps...>;
};

template <class R, class... Ps>
function_parts<R, Ps...> parts_of(R (*)(Ps...));

/// A function, or a lambda that captures nothing.
template <auto Function>
concept task_function = requires { detail::parts_of(+Function); };

template <auto Function>
using parts_t = decltype(detail::parts_of(+Function));

template <auto Function>
using result_t = parts_t<Function>::result;

/// The function as the source spells it, less any anonymous namespace.
template <auto Function>
std::string function_name() {
  std::string_view name = static_cast<const char*>(__PRETTY_FUNCTION__);
  name.remove_prefix(name.find("Function = ") + std::string_view("Function = ").size());
  name = name.substr(0, std::min(name.find(';'), name.rfind(']')));
  if (std::is_class_v<decltype(Function)>) return "lambda";
  for (const std::string_view prefix : {"&", "{anonymous}::", "(anonymous namespace)::"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return std::string(name);
}

enum class role : std::uint8_t { task, task_with_state, setup };

/// `Ps` are the parameters that the caller supplies.
template <auto Function, role Role, class State, class... Ps>
class binding {
 public:
  template <class... Args>
  static call make(Args&&... args) {
    static_assert(sizeof...(Args) == sizeof...(Ps),
                  "drover: the number of arguments differs from the function's parameters");
    static_assert(
        ((!std::is_lvalue_reference_v<Ps> || std::is_const_v<std::remove_reference_t<Ps>>) && ...),
        "drover: a task cannot change its caller's variables through a reference. Take the "
        "parameter by value or const reference and return the result.");
    static_assert(!std::is_reference_v<result_t<Function>>, "drover: a task must return a value");
    static const function_id id = identify(reinterpret_cast<std::uintptr_t>(&enter));
    parcel_writer out;
    if constexpr (sizeof...(Args) == sizeof...(Ps)) {
      (write_as<std::remove_cvref_t<Ps>>(out, std::forward<Args>(args)), ...);
    }
    return {.entry = &enter, .id = &id, .arguments = std::move(out).finish()};
  }

 private:
  template <class P, class Arg>
  static void write_as(parcel_writer& out, Arg&& arg) {
    static_assert(std::convertible_to<Arg, const P&>,
                  "drover: an argument does not convert to its parameter's type. (To pass a "
                  "writable_tensor as a shared_tensor, freeze() it.)");
    if constexpr (std::same_as<std::remove_cvref_t<Arg>, P>) {
      detail::write_value<P>(out, arg);
    } else if constexpr (std::convertible_to<Arg, const P&>) {
      detail::write_value<P>(out, static_cast<P>(std::forward<Arg>(arg)));
    }
  }

  /// A direct call, where `std::apply` would put four frames under the task in a stack trace.
  template <class Values, std::size_t... I>
  static result_t<Function> invoke([[maybe_unused]] const std::shared_ptr<void>& state,
                                   [[maybe_unused]] Values& values,
                                   std::index_sequence<I...> /*all*/) {
    if constexpr (Role == role::task_with_state) {
      return Function(*static_cast<State*>(state.get()), std::move(std::get<I>(values))...);
    } else {
      return Function(std::move(std::get<I>(values))...);
    }
  }

  static parcel enter(const parcel& arguments, std::shared_ptr<void>& state) {
    [[maybe_unused]] parcel_reader in(arguments.bytes, arguments.resources);
    std::tuple<std::remove_cvref_t<Ps>...> values{read_value<std::remove_cvref_t<Ps>>(in)...};
    const auto run = [&] { return invoke(state, values, std::index_sequence_for<Ps...>{}); };
    if constexpr (std::is_void_v<result_t<Function>>) {
      run();
      return {};
    } else if constexpr (Role == role::setup) {
      state = std::shared_ptr<State>(new State(run()));  // NOLINT(modernize-make-shared): no move
      return {};
    } else {
      return detail::pack(run());
    }
  }
};

template <auto Function, class State, class... Ps>
binding<Function, role::task, void, Ps...> bind_task(type_list<Ps...>);

template <auto Function, class State, class First, class... Ps>
  requires std::is_lvalue_reference_v<First> && std::same_as<std::remove_cvref_t<First>, State>
binding<Function, role::task_with_state, State, Ps...> bind_task(type_list<First, Ps...>);

template <auto Function, class... Ps>
binding<Function, role::setup, result_t<Function>, Ps...> bind_setup(type_list<Ps...>);

/// A task whose first parameter is a reference to the pool's `State` gets its worker's.
template <auto Function, class State>
using task_binding =
    decltype(detail::bind_task<Function, State>(typename parts_t<Function>::parameters{}));

template <auto Function>
using setup_binding =
    decltype(detail::bind_setup<Function>(typename parts_t<Function>::parameters{}));

}  // namespace drover::detail
