"""The CPack archive, unpacked outside the checkout."""

import json
import os
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
BUILD = os.environ.get("ATTNBENCH_BUILD_DIR")

pytestmark = pytest.mark.skipif(not BUILD, reason="needs ATTNBENCH_BUILD_DIR, which scripts/test sets")


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run(folder, "cpack", "--config", f"{BUILD}/CPackConfig.cmake", "-B", folder)
    (archive,) = folder.glob("attnbench-*.tar.gz")
    moved = folder / "somewhere else"
    moved.mkdir()
    run(moved, "tar", "--extract", "--strip-components=1", "--file", archive)
    return moved


def build_example(name, prefix, folder):
    run(folder, "cmake", "-S", EXAMPLES / name, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(folder, "cmake", "--build", ".")


def test_the_program_runs_a_shipped_config_through_a_link(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/attnbench")
    output = run(tmp_path, "./link", "run", "smoke", "--device", "cpu", "--samples", "2", "--format", "json")
    assert {row["status"] for row in json.loads(output)["results"]} == {"ok"}


def test_nothing_leads_back_to_the_build_tree_or_to_a_development_package(prefix):
    for binary in prefix / "bin/attnbench", *prefix.glob("lib/**/libattnbench*.so"):
        for line in run(prefix, "ldd", binary).splitlines():
            assert BUILD not in line and "not found" not in line
            if "libfmt" in line or "libyaml-cpp" in line:
                assert str(prefix) in line
    assert all(path.resolve().is_relative_to(prefix) for path in prefix.rglob("*"))


def test_the_example_plugin_builds_against_it_and_passes_the_check(prefix, tmp_path):
    build_example("plugin", prefix, tmp_path)
    (library,) = tmp_path.glob("*.so")
    flags = f"run --device cpu --seq 32 --samples 2 --format json --impls mine --plugin mine=./{library.name}"
    (row,) = json.loads(run(tmp_path, prefix / "bin/attnbench", *flags.split()))["results"]
    assert row["status"] == "ok"


@pytest.fixture
def library_example(prefix, tmp_path):
    if not (prefix / "lib/libattnbench.so").exists():
        pytest.skip("a CPU-only build has no kernels")
    build_example("library", prefix, tmp_path)
    return tmp_path / "mean_of_keys"


def test_the_library_example_links_against_it(prefix, library_example):
    assert f"{prefix}/lib/libattnbench.so" in run(prefix, "ldd", library_example)


@pytest.mark.gpu
def test_the_library_example_runs(prefix, library_example):
    assert run(prefix, library_example).split() == ["1", "1.5", "2", "2.5"]
