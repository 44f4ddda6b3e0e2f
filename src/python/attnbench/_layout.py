"""Where the native files are."""

from pathlib import Path


def install_root() -> Path:
    """The folder that holds bin/ and lib/."""
    package = Path(__file__).absolute().parent
    if (package / "native").is_dir():  # a wheel
        return package / "native"
    if package.match("share/attnbench/python/attnbench"):  # a build tree or an installed tree
        return package.parents[3]
    raise ImportError(
        f"{package} has no native files: pip install the project, or put build/share/attnbench/python "
        "on PYTHONPATH"
    )
