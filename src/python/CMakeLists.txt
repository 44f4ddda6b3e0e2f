attnbench_data_directory(${CMAKE_CURRENT_SOURCE_DIR} python)
