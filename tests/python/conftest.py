import sys

import pytest


@pytest.fixture
def kernel_device(device, monkeypatch):
    """Where attnbench's functions run: on a GPU, or on the CPU with a stand-in for the library."""
    torch = pytest.importorskip("torch")
    if device == "cpu":
        import host_library

        from attnbench import _library

        monkeypatch.setattr(_library, "_enqueue", host_library.enqueue)
    if "torch._dynamo" in sys.modules:  # which takes seconds to import, and which few tests need
        torch.compiler.reset()
    torch.manual_seed(0)
    return device
