set(check -P "${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake")

add_test(NAME includes_point_one_way
  COMMAND ${CMAKE_COMMAND} "-DINCLUDE_DIR=${PROJECT_SOURCE_DIR}/include" ${check})

# The check itself must object to a tree whose one header breaks a rule.
function(expect_objection name header included objection)
  set(tree "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(WRITE "${tree}/drover/${header}" "#include ${included}\n")
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} "-DINCLUDE_DIR=${tree}" ${check})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${objection}")
endfunction()

expect_objection(including_a_later_layer_is_caught arena/a.hpp <drover/pool.hpp> "a later layer")
expect_objection(including_libtorch_early_is_caught pool/a.hpp <torch/torch.h> "includes LibTorch")
