#pragma once

#include "cli/command.hpp"

namespace attnbench {

Command run_command();
Command plan_command();
Command check_command();
Command diff_command();
Command report_command();
Command merge_command();
Command doctor_command();

}  // namespace attnbench
