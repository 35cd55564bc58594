drover_add_suite(tuning earned.cpp edits.cpp kills.cpp longer.cpp population.cpp reading.cpp
  repeats.cpp stacks.cpp stored.cpp)
