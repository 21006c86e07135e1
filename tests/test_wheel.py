"""The distributions that users install, and the build hook that adds gensim to them."""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import threading
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.tags import parse_tag, sys_tags

PROJECT_ROOT = Path(__file__).parents[1]
# Copied before any fixture redirects FND_CACHE, so that builds reuse the gensim that the installation compiled.
BUILD_ENVIRONMENT = os.environ.copy()


def build_distribution(target, output_directory):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", output_directory]
    subprocess.run(command, cwd=PROJECT_ROOT, env=BUILD_ENVIRONMENT, check=True)
    return next(output_directory.iterdir())


def import_script(relative_path):
    spec = spec_from_file_location(Path(relative_path).stem, PROJECT_ROOT / relative_path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_isolated_script(script, *site_directories):
    """Run `script` with only `site_directories` and their .pth files on sys.path, in that order."""
    prelude = "import site, sys\nfor directory in sys.argv[1:]: site.addsitedir(directory)\n"
    command = [sys.executable, "-B", "-E", "-S", "-c", prelude + script, *site_directories]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    return build_distribution("wheel", tmp_path_factory.mktemp("dist"))


@pytest.fixture
def site_directory(wheel_path, tmp_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


@pytest.fixture
def build_hook():
    return import_script("hatch_build.py")


@pytest.fixture
def hook_without_compilation(build_hook, monkeypatch):
    def build_gensim(build_directory):
        (build_directory / "module.py").write_text("value = 1")
        return build_directory

    monkeypatch.setattr(build_hook, "build_gensim", build_gensim)
    return build_hook


def test_wheel_trains_word2vec_outside_the_checkout_without_writing_to_itself(site_directory):
    initial_paths = sorted(site_directory.rglob("*"))
    script = """
import importlib.metadata
import fnd
from gensim.models import Word2Vec, word2vec_inner

fnd.claims("patwa", arithmetic_only=True)
fnd.bench("quick", datasets="sample", dry_run=True, models="bow+pac")
sentences = [[f"{topic}{(row + column) % 10}" for column in range(8)] for row in range(200) for topic in "ab"]
vectors = Word2Vec(sentences, vector_size=16, workers=1, sample=0).wv
print(fnd.__file__, word2vec_inner.__file__, importlib.metadata.distribution("gensim").locate_file(""), sep="\\n")
print("".join(word[0] for word, _ in vectors.most_similar("a0", topn=9)))
"""
    *paths, neighbor_topics = run_isolated_script(script, site_directory, sysconfig.get_path("platlib"))
    assert [Path(path).is_relative_to(site_directory) for path in paths] == [True] * 3
    assert neighbor_topics == "a" * 9
    assert (site_directory / "fnd/serve/page.html").exists()
    assert sorted(site_directory.rglob("*")) == initial_paths


def test_wheel_has_no_top_level_path_of_another_distribution(site_directory):
    names = {path.name for path in site_directory.iterdir() if not path.match("fnd-*.dist-info")}
    assert names == {"fnd", "_fnd_gensim", "_fnd_gensim.pth"}


def test_pip_does_not_manage_the_bundled_gensim(site_directory):
    paths = [site_directory / line for line in (site_directory / "_fnd_gensim.pth").read_text().splitlines()]
    options = [f"--path={path}" for path in (site_directory, *paths)]
    output = subprocess.check_output([sys.executable, "-m", "pip", "list", "--format=json", *options])
    assert [package["name"] for package in json.loads(output)] == ["fnd"]


def test_separately_installed_gensim_takes_precedence(site_directory):
    (site_directory / "gensim.py").write_text("__version__ = '9.0'")
    (site_directory / "gensim-9.0.dist-info").mkdir()
    (site_directory / "gensim-9.0.dist-info/METADATA").write_text("Name: gensim\nVersion: 9.0\n")
    script = "import gensim, importlib.metadata; print(gensim.__version__, importlib.metadata.version('gensim'))"
    assert run_isolated_script(script, site_directory) == ["9.0 9.0"]


def test_wheel_includes_the_license_of_gensim_and_a_change_notice(site_directory):
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in (site_directory / "_fnd_gensim/COPYING").read_text()
    assert "fastss" in (site_directory / "_fnd_gensim/NOTICE").read_text()


def test_dependencies_include_those_of_gensim(site_directory):
    (metadata_path,) = zipfile.Path(next(site_directory.glob("_fnd_gensim/*.whl"))).glob("*/METADATA")
    requirements = map(Requirement, message_from_bytes(metadata_path.read_bytes()).get_all("Requires-Dist"))
    expected_names = {requirement.name for requirement in requirements if requirement.marker is None}
    dependencies = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert expected_names <= {Requirement(dependency).name for dependency in dependencies}


def test_standard_and_editable_wheels_have_gensim_and_the_platform_tag(wheel_path, tmp_path):
    for path in (wheel_path, build_distribution("wheel:editable", tmp_path)):
        (tag,) = parse_tag(path.stem.split("-", 2)[2])
        assert tag.abi == next(sys_tags()).abi
        assert tag.platform != "any"
        assert zipfile.Path(path, "_fnd_gensim/gensim/__init__.py").exists()


def test_sdist_has_the_build_hook_and_no_reports(tmp_path):
    with tarfile.open(build_distribution("sdist", tmp_path)) as archive:
        names = {Path(name).parts[1] for name in archive.getnames()}
    assert {"hatch_build.py", "fnd", "benchmarks"} <= names
    assert "reports" not in names


@pytest.mark.parametrize("variable", ["CC", "CXX"])
def test_missing_compiler_error_names_the_variable(build_hook, monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, str(tmp_path / "missing"))
    with pytest.raises(SystemExit, match=f"compiler to build gensim, but {variable}=.*missing"):
        build_hook.get_or_build_archive()


def test_sdist_with_wrong_checksum_is_rejected_before_its_code_runs(build_hook, monkeypatch, tmp_path):
    Path("setup.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    with tarfile.open(f"gensim-{build_hook.GENSIM_VERSION}.tar.gz", "w:gz") as archive:
        archive.add("setup.py", f"gensim-{build_hook.GENSIM_VERSION}/setup.py")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(SystemExit, match=f"Expected sha256 {build_hook.GENSIM_SHA256}"):
        build_hook.get_or_build_archive()
    assert not Path("executed").exists()


def test_cache_is_reused_until_a_build_input_changes(hook_without_compilation, monkeypatch):
    get_archive = hook_without_compilation.get_or_build_archive
    first_path = get_archive()
    inode = first_path.stat().st_ino
    assert get_archive().stat().st_ino == inode
    monkeypatch.setenv("CFLAGS", "-DFND_TEST")
    second_path = get_archive()
    monkeypatch.setattr(hook_without_compilation, "get_package_version", lambda name: "0")
    assert len({first_path, second_path, get_archive()}) == 3


def test_truncated_cache_entry_is_rebuilt(hook_without_compilation):
    archive_path = hook_without_compilation.get_or_build_archive()
    os.truncate(archive_path, 20)
    assert zipfile.Path(hook_without_compilation.get_or_build_archive(), "module.py").read_text() == "value = 1"


def test_interrupted_build_leaves_no_cache_entry(hook_without_compilation, monkeypatch):
    def interrupt_write(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "write", interrupt_write)
    with pytest.raises(KeyboardInterrupt):
        hook_without_compilation.get_or_build_archive()
    assert list(Path("cache/builds").iterdir()) == []


def test_concurrent_builds_leave_one_complete_cache_entry(hook_without_compilation, monkeypatch):
    barrier, build_gensim = threading.Barrier(2, timeout=30), hook_without_compilation.build_gensim

    def build_gensim_after_barrier(build_directory):
        barrier.wait()
        return build_gensim(build_directory)

    monkeypatch.setattr(hook_without_compilation, "build_gensim", build_gensim_after_barrier)
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(hook_without_compilation.get_or_build_archive) for _ in range(2)]
    (archive_path,) = Path("cache/builds").absolute().iterdir()
    assert [future.result() for future in futures] == [archive_path] * 2
    assert zipfile.Path(archive_path, "module.py").read_text() == "value = 1"


def test_unwritable_cache_error_names_the_remedy(build_hook):
    Path("cache").touch()
    with pytest.raises(SystemExit, match="Set FND_CACHE to a writable directory"):
        build_hook.get_or_build_archive()


def test_uv_installs_from_the_index_that_pip_is_configured_with(tmp_path):
    Path("index/fnd-test-package").mkdir(parents=True)
    wheel_name = "fnd_test_package-1.0-py3-none-any.whl"
    Path("index/fnd-test-package/index.html").write_text(f'<a href="{wheel_name}">{wheel_name}</a>')
    with zipfile.ZipFile(f"index/fnd-test-package/{wheel_name}", "w") as wheel:
        wheel.writestr(
            "fnd_test_package-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: fnd-test-package\nVersion: 1.0\n"
        )
    Path("pip.conf").write_text(
        f"[global]\nindex-url = {(tmp_path / 'missing').as_uri()}\n"
        f"[install]\nindex-url = {(tmp_path / 'index').as_uri()}\nextra-index-url =\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    process = subprocess.run(
        [
            sys.executable,
            PROJECT_ROOT / "tools/install_with_uv.py",
            "--dry-run",
            "--offline",
            "--no-cache",
            "fnd-test-package",
        ],
        env=environment | {"PIP_CONFIG_FILE": "pip.conf"},
        capture_output=True,
        text=True,
    )
    assert "+ fnd-test-package==1.0" in process.stderr
