attnbench_library(
  attnbench_cpu
  SOURCES cpu_device.cpp
          layer_operations.cpp
          machine.cpp
          materialised.cpp
          reference.cpp
          rows.cpp
          tiled.cpp
          tiles.cpp
          visibility.cpp
  LIBRARIES attnbench_bench attnbench_spec Eigen3::Eigen)
# Unoptimised Eigen is some fifty times slower, which would make the tests of any other build type crawl.
target_compile_options(attnbench_cpu PRIVATE $<$<NOT:$<CONFIG:Release>>:-O2>)
