set(check -P "${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake")

add_test(NAME includes_point_one_way
  COMMAND ${CMAKE_COMMAND} "-DINCLUDE_DIR=${PROJECT_SOURCE_DIR}/include" ${check})

# The check itself must object to a tree whose one header breaks a rule.
function(expect_objection name header line objection)
  set(tree "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(WRITE "${tree}/drover/${header}" "${line}\n")
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} "-DINCLUDE_DIR=${tree}" ${check})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${objection}")
endfunction()

expect_objection(including_a_later_layer_is_caught arena/a.hpp
  "#include <drover/pool.hpp>" "a later layer")
expect_objection(an_adapter_that_trains_is_caught torch/a.hpp
  "#include <drover/train/checkpoint.hpp>" "a later layer")
expect_objection(a_model_that_sweeps_is_caught model/a.hpp
  "#include <drover/sweep/trial.hpp>" "with no sweep")
expect_objection(including_a_later_part_is_caught pool/detail/wire/a.hpp
  "#include <drover/pool/detail/parent/b.hpp>" "a later part")
expect_objection(a_loose_detail_is_caught sweep/detail/a.hpp "" "no part")
expect_objection(a_hidden_public_name_is_caught os/a.hpp "namespace drover {" "a public name")
expect_objection(a_forgotten_implementation_is_caught io/impl/a.ipp "" "missing from runtime")
expect_objection(including_libtorch_early_is_caught pool/a.hpp
  "#include <torch/torch.h>" "includes LibTorch")
expect_objection(a_cycle_is_caught io/a.hpp "#include <drover/io/b.hpp>" "form a cycle")
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/a_cycle_is_caught/drover/io/b.hpp"
  "#include <drover/io/a.hpp>\n")
