"""What scripts/run and scripts/test ask of their tools, with stand-ins that only report their arguments."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def script(tmp_path):
    build = tmp_path / "build tree"
    write_program(build / "bin/attnbench", 'printf "%s\\n" "$@"; exit ${PROGRAM_STATUS:-0}')
    (build / "attnbench").symlink_to("bin/attnbench")
    write_program(tmp_path / "tools/nvidia-smi", 'echo "$GPUS"')
    write_program(
        tmp_path / "tools/cmake",
        f'echo "$@" >>{tmp_path}/cmake.log; echo cmake version 3.25.1; test "$1" != "$FAILING_STEP"',
    )

    def run(name, *arguments, **env):
        env = {"PATH": f"{tmp_path}/tools:{os.environ['PATH']}", "ATTNBENCH_BUILD_DIR": str(build), **env}
        return subprocess.run(
            [SCRIPTS / name, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("arguments", "gpus", "expected"),
    [
        ([], "GPU 0: Card", ["run"]),
        ([], "", ["run", "--device", "cpu"]),
        (["--seq", "128"], "", ["run", "--seq", "128"]),
        (["my spec.yaml"], "", ["run", "my spec.yaml"]),
        (["diff", "a.json", "b.json"], "", ["diff", "a.json", "b.json"]),
    ],
)
def test_run_is_implied_and_only_no_arguments_without_a_gpu_picks_the_cpu(script, arguments, gpus, expected):
    done = script("run", *arguments, GPUS=gpus)
    assert done.stdout.splitlines() == expected
    assert ("no GPU was found" in done.stderr) == ("cpu" in expected)


def test_run_exits_as_the_program_does(script):
    assert script("run", "check", PROGRAM_STATUS="1").returncode == 1


@pytest.mark.parametrize("step", ["-S", "--build"])
def test_a_stale_program_does_not_run_after_a_failed_build(script, step):
    done = script("run", "core", FAILING_STEP=step)
    assert (done.returncode, done.stdout) == (3, "")


def test_build_only_builds_every_architecture_and_runs_nothing(script, tmp_path):
    done = script("run", "--build-only")
    assert (done.returncode, done.stdout) == (0, "")
    assert "-DATTNBENCH_ALL_ARCHS=ON" in (tmp_path / "cmake.log").read_text()


@pytest.mark.parametrize("flag", ["--require-gpu", "--gpu", "--sanitize"])
def test_a_missing_gpu_fails_where_one_is_required(script, flag):
    done = script("test", flag)
    assert done.returncode == 1
    assert "a GPU is required" in done.stderr


@pytest.fixture
def gpu_test_script(script, tmp_path):
    (tmp_path / "build tree/gpu-tests.txt").write_text("gpu_tests\n")
    for tool in "ctest", "compute-sanitizer", "python":
        body = f'echo {tool} "$ATTNBENCH_REQUIRE_GPU" "$@"; test {tool} != "$FAILING_TOOL"'
        write_program(tmp_path / "tools" / tool, body)
    return functools.partial(script, "test", GPUS="GPU 0: Card", ATTNBENCH_PYTHON="python")


def test_gpu_runs_the_native_and_python_gpu_tests_and_lets_none_skip(gpu_test_script):
    done = gpu_test_script("--gpu")
    assert done.returncode == 0
    assert re.search(r"^ctest 1 .*--label-regex \^gpu\$", done.stdout, re.MULTILINE)
    assert re.search(r"^python 1 -m pytest .* -m gpu$", done.stdout, re.MULTILINE)
    assert "^host$" not in done.stdout


@pytest.mark.parametrize(("arguments", "tool"), [([], "memcheck"), (["racecheck"], "racecheck")])
def test_sanitize_wraps_the_gpu_tests_and_the_small_cases(gpu_test_script, arguments, tool):
    done = gpu_test_script("--sanitize", *arguments)
    assert done.returncode == 0
    tests, check = done.stdout.splitlines()
    assert all(line.startswith(f"compute-sanitizer 1 --tool {tool} ") for line in (tests, check))
    assert tests.endswith("libexec/gpu_tests")
    assert "attnbench check --small" in check


@pytest.mark.parametrize(("flag", "tool"), [("--gpu", "ctest"), ("--sanitize", "compute-sanitizer")])
def test_a_failure_on_the_gpu_fails_the_script(gpu_test_script, flag, tool):
    assert gpu_test_script(flag, FAILING_TOOL=tool).returncode == 1
