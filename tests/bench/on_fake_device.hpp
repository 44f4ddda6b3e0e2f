#pragma once

#include "bench/fake_device.hpp"
#include "bench/harness.hpp"

namespace attnbench::test {

class OnFakeDevice : public ::testing::Test {
 protected:
  void add(const Script& script) { harness.add(script.name, make_scripted(device, script)); }

  FakeDevice device;
  Harness harness{device};
  Settings& settings = harness.session.settings;
};

}  // namespace attnbench::test
