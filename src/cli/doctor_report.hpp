// Judges and prints what the worker measured for `doctor`. docs/doctor.md describes the JSON.
#pragma once

#include <string>
#include <vector>

#include "spec/json.hpp"

namespace attnbench {

// Why times taken on this machine cannot be trusted; empty if they can.
std::vector<std::string> doctor_problems(const Json& diagnosis);

// The readings, one a line, then the verdict.
std::string render_diagnosis(const Json& diagnosis);

}  // namespace attnbench
