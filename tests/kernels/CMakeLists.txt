# The kernels' index maths is header-only, so these need no CUDA.
attnbench_test(
  geometry_tests
  SOURCES band_test.cpp divisor_test.cpp dropout_test.cpp fragment_test.cpp layout_test.cpp pattern_test.cpp
          random_mask.cpp tile_schedule_test.cpp)
