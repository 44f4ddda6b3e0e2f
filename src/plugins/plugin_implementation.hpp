#pragma once

#include <memory>
#include <string>

#include "attnbench/plugin.h"
#include "bench/device.hpp"

namespace attnbench {

// The plug-in's callbacks as an implementation that runs under `name` on `device`.
std::unique_ptr<Implementation> make_plugin_implementation(const attnbench_plugin& plugin, std::string name,
                                                           const DeviceHandle& device);

}  // namespace attnbench
