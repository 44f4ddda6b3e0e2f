attnbench_library(attnbench_plugins SOURCES plugin_implementation.cpp plugin_library.cpp
                  LIBRARIES fmt::fmt)
