"""A hatch build hook that compiles gensim into fnd's wheel, because gensim has no wheel for Python 3.14 or later.

The wheel contains gensim in a private directory, which a .pth file appends to `sys.path`. It therefore shares no file
with a separately installed gensim, which comes earlier on `sys.path` and takes precedence.
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from importlib.metadata import version as get_package_version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import platformdirs
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

GENSIM_VERSION = "4.4.0"
GENSIM_SHA256 = "a3f5b626da5518e79a479140361c663089fe7998df8ba52d56e1ded71ac5bdf5"
PRIVATE_DIRECTORY = "_fnd_gensim"
BUILD_PACKAGES = ("Cython", "numpy", "setuptools")
BUILD_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED", "LDCXXSHARED"),
    *("ARCHFLAGS", "MACOSX_DEPLOYMENT_TARGET", "SDKROOT"),
)
MODIFICATION_DATE = "2027-01-08"
NOTICE = f"""\
This directory holds gensim {GENSIM_VERSION}, copyright Radim Rehurek and the gensim contributors. It is licensed under
the GNU Lesser General Public License, version 2.1 only (see COPYING), and comes without any warranty.

fnd's hatch_build.py built it from gensim-{GENSIM_VERSION}.tar.gz, whose SHA-256 is
{GENSIM_SHA256}, with these changes of {MODIFICATION_DATE}:

- The C and C++ files were regenerated from the .pyx files, which are included.
- The extension gensim.similarities.fastss was removed from setup.py, because the archive lacks its .pyx file.
  gensim.similarities.levenshtein, which needs it, was removed, as was its import in gensim/similarities/__init__.py.
- gensim.test was removed.

To use another build of gensim, install it into the same environment. It takes precedence over this one.
"""


class GensimBuildHook(BuildHookInterface):
    """Add gensim to standard and editable wheels."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        archive_path = get_or_build_archive()
        self._staging_directory = TemporaryDirectory()
        shutil.unpack_archive(archive_path, self._staging_directory.name)
        build_data["force_include"] |= {str(path): path.name for path in Path(self._staging_directory.name).iterdir()}
        build_data["pure_python"] = False
        # hatchling ignores `infer_tag` for editable wheels, and uv would reuse a py3-none-any wheel on any interpreter.
        builder: Any = self.build_config.builder
        builder.get_default_tag = builder.get_best_matching_tag

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging_directory.cleanup()


def get_or_build_archive() -> Path:
    """Return the path of the cached ZIP archive of the files to add to the wheel, building it on a cache miss."""
    cache_directory = Path(os.environ.get("FND_CACHE") or platformdirs.user_cache_dir("fnd")).expanduser() / "builds"
    archive_path = cache_directory.absolute() / f"gensim-{GENSIM_VERSION}-{compute_cache_key()}.zip"
    if zipfile.is_zipfile(archive_path):
        return archive_path
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        partial_directory = TemporaryDirectory(prefix="partial-", dir=archive_path.parent)
    except OSError as error:
        raise SystemExit(
            f"Cannot write to the build cache {cache_directory}: {error}. Set FND_CACHE to a writable directory."
        ) from error
    with partial_directory, TemporaryDirectory() as build_directory:
        staging_directory = build_gensim(Path(build_directory))
        partial_path = shutil.make_archive(f"{partial_directory.name}/gensim", "zip", staging_directory)
        # The rename is atomic, so concurrent and interrupted builds never expose an incomplete archive.
        Path(partial_path).replace(archive_path)
    return archive_path


def compute_cache_key() -> str:
    """Hash the inputs of the build: this file, the interpreter, the platform, the toolchain and its variables."""
    inputs = (
        Path(__file__).read_bytes(),
        sys.version,
        sysconfig.get_config_vars("EXT_SUFFIX", "CFLAGS", "LDSHARED"),
        sysconfig.get_platform(),
        platform.libc_ver(),
        [get_compiler_version("CC", "C"), get_compiler_version("CXX", "C++")],
        [get_package_version(name) for name in BUILD_PACKAGES],
        [os.environ.get(name) for name in BUILD_VARIABLES],
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def get_compiler_version(variable_name: str, language: str) -> str:
    """Return the `--version` output of the compiler that setuptools reads from `variable_name` (CC or CXX)."""
    command = os.environ.get(variable_name) or sysconfig.get_config_var(variable_name) or ""
    try:
        return subprocess.check_output(
            [*shlex.split(command), "--version"], text=True, env=os.environ | {"LC_ALL": "C"}
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"fnd needs a {language} compiler to build gensim, but {variable_name}={command!r} does not run: {error}. "
            "Install one (`apt install build-essential` on Debian and Ubuntu, `xcode-select --install` on macOS), "
            f"or set {variable_name}."
        ) from error


def build_gensim(build_directory: Path) -> Path:
    """Download, patch and compile gensim in `build_directory`. Return the directory of the files to add to the wheel."""
    source_directory = download_source(build_directory)
    patch_source(source_directory)
    wheel_path = compile_wheel(source_directory)
    staging_directory = build_directory / "staging"
    stage_files(wheel_path, source_directory, staging_directory)
    return staging_directory


def download_source(build_directory: Path) -> Path:
    """Download and extract the sdist. pip verifies GENSIM_SHA256 before it runs any of the sdist's code."""
    requirements_path = build_directory / "requirements.txt"
    requirements_path.write_text(f"gensim=={GENSIM_VERSION} --hash=sha256:{GENSIM_SHA256}\n")
    run_pip(
        ["download", "--no-binary", "gensim", "--requirement", requirements_path, "--dest", build_directory],
        f"Cannot download gensim-{GENSIM_VERSION}.tar.gz with SHA-256 {GENSIM_SHA256}. "
        "Check the package index in `pip config list`.",
    )
    with tarfile.open(build_directory / f"gensim-{GENSIM_VERSION}.tar.gz") as archive:
        archive.extractall(build_directory, filter="data")
    return build_directory / f"gensim-{GENSIM_VERSION}"


def patch_source(source_directory: Path) -> None:
    """Apply the changes that NOTICE lists. The sdist's C files come from a Cython that predates Python 3.14."""
    package_directory = source_directory / "gensim"
    shutil.rmtree(package_directory / "test")
    delete_generated_sources(package_directory)
    (package_directory / "similarities" / "levenshtein.py").unlink()
    replace_matching_lines(source_directory / "setup.py", "fastss")
    replace_matching_lines(package_directory / "similarities" / "__init__.py", "levenshtein")


def delete_generated_sources(package_directory: Path) -> None:
    for path in [*package_directory.rglob("*.c"), *package_directory.rglob("*.cpp")]:
        path.unlink()


def replace_matching_lines(path: Path, keyword: str) -> None:
    """Replace each line that contains `keyword` with the dated notice that the LGPL requires in a modified file."""
    notice = f"# Modified for fnd on {MODIFICATION_DATE}: the Levenshtein index was removed."
    path.write_text(re.sub(rf"(?m)^.*{keyword}.*$", notice, path.read_text("utf-8")), "utf-8")


def compile_wheel(source_directory: Path) -> Path:
    """Compile the extensions in parallel and without debug symbols, and return the path of gensim's wheel."""
    (source_directory / "setup.cfg").write_text(f"[build_ext]\nparallel = {os.cpu_count() or 1}\n")
    run_pip(
        ["wheel", "--wheel-dir", source_directory / "dist", source_directory],
        f"Cannot compile gensim {GENSIM_VERSION}. It needs C and C++ compilers and the headers of this Python "
        f"({sysconfig.get_path('include')}/Python.h).",
        # setuptools appends CPPFLAGS to Python's own flags, whereas CFLAGS would replace its optimization level.
        CPPFLAGS=f"-g0 {os.environ.get('CPPFLAGS', '')}",
    )
    return next((source_directory / "dist").glob("gensim-*.whl"))


def stage_files(wheel_path: Path, source_directory: Path, staging_directory: Path) -> None:
    """Write the private directory and its .pth file to `staging_directory`."""
    private_directory = staging_directory / PRIVATE_DIRECTORY
    shutil.unpack_archive(wheel_path, private_directory, "zip")
    delete_generated_sources(private_directory)
    shutil.copy(source_directory / "COPYING", private_directory)
    (private_directory / "NOTICE").write_text(NOTICE)

    # importlib.metadata reads a wheel on sys.path, but pip skips it. As a directory, the metadata would appear in
    # `pip freeze`, and installing or uninstalling another gensim would delete fnd's files.
    metadata_directory = private_directory / f"gensim-{GENSIM_VERSION}.dist-info"
    metadata_path = f"{PRIVATE_DIRECTORY}/gensim-{GENSIM_VERSION}-0metadata-py3-none-any.whl"
    with zipfile.ZipFile(staging_directory / metadata_path, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(f"{metadata_directory.name}/METADATA"), (metadata_directory / "METADATA").read_bytes()
        )
    shutil.rmtree(metadata_directory)
    (staging_directory / f"{PRIVATE_DIRECTORY}.pth").write_text(f"{PRIVATE_DIRECTORY}\n{metadata_path}\n")


def run_pip(arguments: list[str | Path], error_message: str, **environment_variables: str) -> None:
    """Run pip with the user's configuration and the extra `environment_variables`. On failure, exit with its output."""
    result = subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation"],
        env=os.environ | environment_variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise SystemExit(f"{result.stdout}\n{error_message} pip's output is above.")
