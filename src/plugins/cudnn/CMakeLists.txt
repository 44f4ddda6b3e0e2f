attnbench_module(attnbench_cudnn SOURCES plugin.cpp sdpa_graph.cpp LIBRARIES attnbench_cudnn_sdk attnbench_support_kernels)

# PyTorch carries another release of cudnn-frontend, and hidden visibility misses templates of the standard library.
target_link_options(attnbench_cudnn PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
