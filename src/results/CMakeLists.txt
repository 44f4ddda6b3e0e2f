attnbench_library(
  attnbench_results
  SOURCES environment_json.cpp
          json_fields.cpp
          json_text.cpp
          ratio.cpp
          result_file.cpp
          row.cpp
          row_index.cpp
          row_json.cpp
          statistics.cpp
  LIBRARIES attnbench_spec fmt::fmt nlohmann_json::nlohmann_json)
