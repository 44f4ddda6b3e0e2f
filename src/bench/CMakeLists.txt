attnbench_library(attnbench_check_cases SOURCES check_cases.cpp edge_cases.cpp
                  LIBRARIES attnbench_spec)

attnbench_library(
  attnbench_bench
  SOURCES buffer.cpp
          compare.cpp
          measurement.cpp
          inputs.cpp
          padding.cpp
          probes.cpp
          reference.cpp
          rounds.cpp
          runner.cpp
          scales.cpp
          tensors.cpp
          tracer.cpp
          input_set.cpp
          verifier.cpp
  LIBRARIES attnbench_check_cases attnbench_layer attnbench_results)
