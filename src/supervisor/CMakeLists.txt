attnbench_library(
  attnbench_supervisor
  SOURCES hosting.cpp identity.cpp interrupt.cpp journal.cpp output_file.cpp result_store.cpp supervisor.cpp
          worker_process.cpp
  LIBRARIES attnbench_install attnbench_protocol attnbench_results attnbench_spec)
