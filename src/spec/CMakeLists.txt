# Cases and settings, which the worker needs too.
attnbench_library(
  attnbench_spec
  SOURCES array_file.cpp axes.cpp inputs.cpp case.cpp filter.cpp json.cpp knobs.cpp label.cpp layer_shape.cpp
          lengths.cpp mask_file.cpp masks.cpp model.cpp pages.cpp pattern.cpp requests.cpp settings.cpp
  LIBRARIES attnbench_base nlohmann_json::nlohmann_json)

# Spec files and flags to cases. Kept apart, so that the worker does not link yaml-cpp.
attnbench_library(
  attnbench_spec_reader
  SOURCES expand.cpp model_calls.cpp model_config.cpp model_layers.cpp model_reader.cpp model_types.cpp
          random_sizes.cpp spec.cpp spec_file.cpp
  LIBRARIES attnbench_spec yaml-cpp::yaml-cpp)
