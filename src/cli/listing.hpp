#pragma once

#include <string>

#include "spec/settings.hpp"

namespace attnbench {

// What `run --list` prints: implementations, dtypes, named sizes and shipped configs. Needs no GPU.
std::string render_listing(DeviceKind device);

}  // namespace attnbench
