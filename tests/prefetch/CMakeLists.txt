drover_add_suite(prefetch concatenated.cpp orders.cpp queue.cpp side_by_side.cpp sources.cpp
  transforms.cpp validation.cpp)
