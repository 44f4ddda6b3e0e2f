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
    write_program(tmp_path / "tools/chromium", "")  # or scripts/test would install it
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


def test_run_asks_for_kernels_only_if_there_is_a_gpu(script, tmp_path):
    script("run")
    assert "-DATTNBENCH_CUDA_NEEDS_GPU=ON" in (tmp_path / "cmake.log").read_text()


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
    write_program(tmp_path / "build tree/libexec/gpu_tests", 'echo gpu_tests "$ATTNBENCH_REQUIRE_GPU"')
    (tmp_path / "build tree/libexec/gpu-tests.txt").write_text("gpu_tests\n")
    write_program(tmp_path / "tools/cuobjdump", "")
    for tool in "ctest", "compute-sanitizer", "python":
        body = f"""test "$1" = -c && exit
            echo {tool} "$ATTNBENCH_REQUIRE_GPU" "$@"
            test {tool} = "$SPEAKING_TOOL" && echo "$SPEECH"
            test {tool} != "$FAILING_TOOL\""""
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
    tests, *checks = done.stdout.splitlines()
    assert all(line.startswith(f"compute-sanitizer 1 --tool {tool} ") for line in (tests, *checks))
    assert tests.endswith("libexec/gpu_tests")
    assert all("attnbench check" in line for line in checks)
    assert all(("--kernel-name" in line) == (tool == "racecheck") for line in checks)
    counts = [
        sum(flag in line for line in checks) for flag in ("--small", "--random 20", "fwd+bwd", "--page-size")
    ]
    assert counts == ([0, 0, 11, 2] if tool == "racecheck" else [1, 1, 0, 2]) and sum(counts) == len(checks)


def test_sanitize_adds_mla_and_fp8_on_hopper(gpu_test_script):
    for gpus, count in ("GPU 0: Card", 0), ("GPU 0: Card 9.0", 1):
        text = gpu_test_script("--sanitize", "racecheck", GPUS=gpus).stdout
        for flags in "--heads 16 --mla", "--heads 128 --mla", "--kv-dtype fp8", "--impls fused:fp8":
            assert text.count(flags) == count


@pytest.mark.parametrize(("flag", "tool"), [("--gpu", "ctest"), ("--sanitize", "compute-sanitizer")])
def test_a_failure_on_the_gpu_fails_the_script(gpu_test_script, flag, tool):
    assert gpu_test_script(flag, FAILING_TOOL=tool).returncode == 1


def last_line(done):
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("tool", "output", "summary"),
    [
        ("ctest", "\t 7 - Gpu.Runs (Skipped)\n\t 8 - Gpu.Fails (Skipped)", "2 host tests, 2 GPU tests"),
        (
            "python",
            "SKIPPED [2] a.py:5: needs Chromium\nSKIPPED [3] b.py: needs Chromium\n"
            "SKIPPED [1] c.py:7: could not import 'torch': No module named 'torch'",
            "1 Python tests or modules (could not import 'torch'), "
            "5 Python tests or modules (needs Chromium)",
        ),
    ],
)
def test_the_last_line_names_the_skips_and_require_gpu_fails_on_them(gpu_test_script, tool, output, summary):
    for flags, status in ([], 0), (["--require-gpu"], 1):
        done = gpu_test_script(*flags, SPEAKING_TOOL=tool, SPEECH=output)
        assert done.returncode == status
        assert last_line(done).endswith(f"did not run: {summary}")
    assert last_line(gpu_test_script("--require-gpu")) == "attnbench: passed; nothing was skipped"


def test_an_installed_tree_is_tested_without_building(gpu_test_script, tmp_path):
    done = gpu_test_script("--gpu", "--installed", "build tree")
    assert done.returncode == 0
    assert re.fullmatch(r"gpu_tests 1\npython 1 -m pytest .* -m gpu\n", done.stdout)
    assert not (tmp_path / "cmake.log").exists()


# Its modules are the files in a folder beside it, and its pip installs all but the packages in $UNAVAILABLE.
FAKE_PYTHON = r"""modules=$(dirname "$0")/modules
case "$1 $2" in
  -c*) shift 2; for module; do test -e "$modules/$module" || exit 1; done ;;
  "-m venv") mkdir -p "$4/bin/modules" && cp "$0" "$4/bin/python" ;;
  "-m pip")
    for package; do :; done
    package=${package%%[<>]*}
    case $UNAVAILABLE in *$package*) exit 1 ;; esac
    touch "$modules/${package#pytest-}" ;;
  "-m pytest") echo "pytest in $0 with" $(ls "$modules") ;;
esac"""


@pytest.mark.parametrize(
    ("installed", "unavailable", "expected"),
    [
        ([], "", "venv/bin/python with jsonschema numpy pytest torch transformers xdist"),
        ([], "torch", "venv/bin/python with jsonschema numpy pytest transformers xdist"),
        (["pytest"], "pytest", "tools/python3 with ensurepip pytest"),
        (["jsonschema", "numpy", "pytest", "torch", "transformers", "xdist"], "", "tools/python3 with"),
        ([], "pytest", "did not run: the Python, CLI and packaging tests (pytest is not installed)"),
    ],
)
def test_python_is_set_up_as_far_as_the_network_allows(
    gpu_test_script, tmp_path, installed, unavailable, expected
):
    write_program(tmp_path / "tools/python3", FAKE_PYTHON)
    for module in "ensurepip", *installed:
        write_program(tmp_path / "tools/modules" / module, "")
    done = gpu_test_script(ATTNBENCH_PYTHON="", UNAVAILABLE=unavailable)
    assert done.returncode == 0
    assert expected in done.stdout + last_line(done)
