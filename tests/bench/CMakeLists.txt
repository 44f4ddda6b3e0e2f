attnbench_test(
  bench_tests
  SOURCES cases_test.cpp
          compare_test.cpp
          fake_device.cpp
          inference_test.cpp
          inputs_test.cpp
          memory_test.cpp
          problem_test.cpp
          rounds_test.cpp
          tracer_test.cpp
          verifier_test.cpp
  LIBRARIES attnbench_bench attnbench_cpu attnbench_protocol)
