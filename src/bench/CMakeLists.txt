# What the supervisor shares with the worker.
attnbench_library(attnbench_protocol SOURCES protocol.cpp check_cases.cpp edge_cases.cpp random_cases.cpp
                  LIBRARIES attnbench_results attnbench_spec nlohmann_json::nlohmann_json)

attnbench_library(
  attnbench_bench
  SOURCES buffer.cpp
          case_run.cpp
          compare.cpp
          contender.cpp
          inputs.cpp
          layer/layer.cpp
          layer/layer_plan.cpp
          padding.cpp
          pattern_memory.cpp
          rounds.cpp
          runner.cpp
          sampling.cpp
          tensors.cpp
          trial.cpp
          verifier.cpp
  LIBRARIES attnbench_protocol fmt::fmt)
