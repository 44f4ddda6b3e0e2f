attnbench_library(
  attnbench_report
  SOURCES axis_columns.cpp
          detail_tables.cpp
          diff_json.cpp
          diff_junit.cpp
          diff_report.cpp
          diff_wording.cpp
          document.cpp
          escape.cpp
          figures.cpp
          io_model.cpp
          markdown_writer.cpp
          mean_speedups.cpp
          plan.cpp
          render.cpp
          result_csv.cpp
          result_table.cpp
          row_notes.cpp
          run_document.cpp
          text_writer.cpp
          view.cpp
  LIBRARIES attnbench_results)
