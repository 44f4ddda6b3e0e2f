attnbench_test(
  spec_test
  SOURCES axes_test.cpp case_test.cpp expand_test.cpp inputs_test.cpp label_test.cpp pages_test.cpp
          pattern_test.cpp requests_test.cpp spec_file_test.cpp
  LIBRARIES attnbench_base attnbench_spec_reader)
target_compile_definitions(spec_test PRIVATE ATTNBENCH_DOCS="${PROJECT_SOURCE_DIR}/docs")
