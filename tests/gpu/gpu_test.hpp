// What the GPU tests share: skipping without a GPU, taking turns on it, and running the program.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "base/descriptor.hpp"
#include "base/input_error.hpp"
#include "base/install.hpp"
#include "cuda/gpu.hpp"

namespace attnbench {

// The tool of compute-sanitizer that scripts/test runs the tests under, if any.
inline std::string sanitizer() {
  const char* tool = std::getenv("ATTNBENCH_SANITIZER");
  return tool != nullptr ? tool : "";
}

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      cuda::require_gpu(0);
    } catch (const InputError& error) {
      if (std::getenv("ATTNBENCH_REQUIRE_GPU") != nullptr) FAIL() << error.what();
      GTEST_SKIP() << error.what();
    }
    // tests/conftest.py takes the same lock.
    const auto path =
        std::filesystem::temp_directory_path() / ("attnbench-gpu-" + std::to_string(getuid()) + ".lock");
    lock_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
    ASSERT_EQ(flock(lock_.get(), shares_the_card() ? LOCK_SH : LOCK_EX), 0) << path;
  }

  [[nodiscard]] virtual bool shares_the_card() const { return true; }

  // Opened on demand, so that a test which runs the program leaves the card to it.
  cuda::Gpu& gpu() { return gpu_ ? *gpu_ : gpu_.emplace(0); }

 private:
  Descriptor lock_;
  std::optional<cuda::Gpu> gpu_;
};

// For tests that hold the stream, fault on purpose, are large or start the program. compute-sanitizer makes
// launches wait and run slowly, reports the intended faults too, and hangs when a test starts the program.
class UnsanitizedGpuTest : public GpuTest {
 protected:
  void SetUp() override {
    if (!sanitizer().empty()) GTEST_SKIP() << "cannot run under compute-sanitizer";
    GpuTest::SetUp();
  }
};

// For tests that compare times on the card, or fill it.
class LoneGpuTest : public UnsanitizedGpuTest {
 protected:
  [[nodiscard]] bool shares_the_card() const override { return false; }
};

struct ProgramResult {
  int exit_code = -1;
  std::string out;

  nlohmann::json rows() const { return nlohmann::json::parse(out).at("results"); }
};

// `arguments` go through the shell. The program's stderr goes to the test's.
inline ProgramResult run_attnbench(const std::string& arguments) {
  ProgramResult result;
  std::FILE* pipe = popen(("'" + program_path().string() + "' " + arguments).c_str(), "r");
  if (pipe == nullptr) return result;
  std::array<char, 4096> buffer{};
  while (const size_t bytes = std::fread(buffer.data(), 1, buffer.size(), pipe))
    result.out.append(buffer.data(), bytes);
  const int status = pclose(pipe);
  if (WIFEXITED(status)) result.exit_code = WEXITSTATUS(status);
  return result;
}

}  // namespace attnbench
