// How two result files differ in everything but their rows.
#pragma once

#include <string>
#include <vector>

#include "results/result_file.hpp"

namespace attnbench {

struct Difference {
  std::string what;
  std::string first;
  std::string second;
};

using Differences = std::vector<Difference>;

// The device's model. Another card of the same model is no difference.
Differences device_differences(const ResultFile& first, const ResultFile& second);

// The program, its commit and its plug-ins.
Differences build_differences(const ResultFile& first, const ResultFile& second);

// Every setting but the device's number.
Differences setting_differences(const ResultFile& first, const ResultFile& second);

// The power limit, and the driver and libraries that both files name.
Differences platform_differences(const ResultFile& first, const ResultFile& second);

// "driver '550.54' against '580.65'".
std::string describe(const Difference& difference);

}  // namespace attnbench
