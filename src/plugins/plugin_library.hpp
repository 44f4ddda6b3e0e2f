// Getting hold of a plug-in's table of callbacks. Failures are InputErrors that name the cause.
#pragma once

#include <filesystem>
#include <string>

#include "attnbench/plugin.h"

namespace attnbench {

// Loads the library, which then stays loaded: CUDA runtimes do not survive being unloaded.
attnbench_plugin load_plugin(const std::filesystem::path& path);

// A checked copy of `declared` in this program's version of the struct. `source` names it in errors.
attnbench_plugin adopt_plugin(const attnbench_plugin* declared, const std::string& source);

}  // namespace attnbench
