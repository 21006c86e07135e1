"""The hardware and the package versions of a run."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import xxhash
from loky import cpu_count

from fnd.errors import InputError, format_argument, get_entry
from fnd.logging_utils import logger
from fnd.memory import get_memory_limit
from fnd.models.factory import DEVICES
from fnd.storage.schema import Machine

_RECORDED_PACKAGES = (
    "fnd",
    "datasets",
    "evaluate",
    "gensim",
    "numpy",
    "polars",
    "scikit-learn",
    "scipy",
    "tokenizers",
    "torch",
    "transformers",
    "onnxruntime",
    "openTSNE",
    "PyStemmer",
    "simplemma",
    "stopwordsiso",
)
# The source files that determine a cell's result. Their hash is part of fnd's recorded version.
_HASHED_SOURCE_PATTERNS = (
    "features/*.py",
    "features/*.txt",
    "models/**/*.py",
    "metrics/*.py",
    "runner/costs.py",
    "runner/energy.py",
    "runner/fitting.py",
    "runner/job.py",
    "runner/shared_work.py",
    "runner/profiling.py",
)
_UNHASHED_FILE_NAMES = ("projections.py", "hashing.py", "statistics.py")  # no cell runs these


def check_device(device: str | None) -> str:
    """Return `device`, or `auto` for None. Raises `InputError` for an unknown device."""
    return get_entry("device", device or "auto", {name: name for name in ("auto", *DEVICES)})


def find_gpu(device: str, uses_gpu: bool) -> str | None:
    """Return the name of the GPU that the run will use, or None.

    Args:
        device: `auto`, `cpu`, `cuda` or `mps`. `auto` never selects `mps`.
        uses_gpu: Whether any model of the run can use a GPU. If not, `auto` avoids importing torch.

    Raises:
        InputError: `device` is a GPU, and torch supports no such GPU of this machine.
    """
    if device == "cpu" or (device == "auto" and not uses_gpu):
        return None
    from fnd.models.transformer.devices import describe_unsupported_gpus, get_gpu_name, get_mps_name

    if device == "mps":
        if not (mps_name := get_mps_name()):
            raise InputError(
                f"{format_argument('device', 'mps')} was requested, but torch finds no Apple GPU. "
                f"Leave out {format_argument('device')}."
            )
        return mps_name
    gpu_name = get_gpu_name()
    cuda_argument, cpu_argument = format_argument("device", "cuda"), format_argument("device", "cpu")
    if unsupported_message := describe_unsupported_gpus():
        if device == "cuda" and gpu_name is None:
            raise InputError(f"{cuda_argument} was requested, but {unsupported_message} Or use {cpu_argument}.")
        logger.warning(f"{unsupported_message} Using {gpu_name or 'the CPU'}.")
    if device == "cuda" and gpu_name is None:
        raise InputError(
            f"{cuda_argument} was requested, but torch finds no GPU. Use {cpu_argument}, or a CUDA build of torch."
        )
    return gpu_name


def list_gpu_ids() -> list[str]:
    """Return the `CUDA_VISIBLE_DEVICES` IDs of the GPUs of the first supported model, so that costs are comparable."""
    from fnd.models.transformer.devices import get_gpu_name, list_gpu_names

    gpu_names, selected_name = list_gpu_names(), get_gpu_name()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible_devices.split(",") if visible_devices else map(str, range(len(gpu_names)))
    return [gpu_id.strip() for gpu_id, name in zip(gpu_ids, gpu_names, strict=False) if name and name == selected_name]


def describe_local_machine(gpu_name: str | None) -> Machine:
    """Describe this machine. Its name is a hash of its hardware, so containers and identical nodes share it."""
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text().split("\n\n")[0] if cpuinfo_path.exists() else ""
    name_match = re.search(r"model name\s*: (.+)", cpuinfo)
    cpu_name = name_match[1] if name_match else platform.processor() or platform.machine()
    thread_count, memory_gb = cpu_count(only_physical_cores=True), round(get_memory_limit() / 2**30)
    installed_gpu_names = [
        re.findall(r"Model:\s*(.+)", path.read_text())
        for path in Path("/proc/driver/nvidia").glob("gpus/*/information")
    ]
    hardware_key = (
        cpu_name,
        re.findall(r"(?m)^(?:cpu family|model|stepping|cache size)\s*: (.+)", cpuinfo),
        thread_count,
        memory_gb,
        [gpu_name] if gpu_name else min(installed_gpu_names, default=[]),
    )
    return Machine(
        name="m-" + xxhash.xxh3_64_hexdigest(repr(hardware_key).encode())[:6],
        cpu=cpu_name,
        threads=thread_count,
        memory_gb=memory_gb,
        gpu=gpu_name,
        system=f"{platform.system()} {platform.machine()}",
        packages=_get_package_versions(),
    )


def _find_source_files(package_directory: Path, pattern: str) -> list[Path]:
    """Raise if `pattern` matches no file, since a resumed run could then reuse the results of different code."""
    if not (paths := list(package_directory.glob(pattern))):
        raise FileNotFoundError(f"No file under {package_directory} matches {pattern!r} of _HASHED_SOURCE_PATTERNS.")
    return paths


@cache
def _get_package_versions() -> dict[str, str]:
    """fnd's version ends in a hash of the code that fits and measures, which a checkout changes between releases."""
    package_directory, digest = Path(__file__).parents[1], xxhash.xxh3_64()
    for path in sorted(
        path for pattern in _HASHED_SOURCE_PATTERNS for path in _find_source_files(package_directory, pattern)
    ):
        if path.name not in _UNHASHED_FILE_NAMES:
            digest.update(path.read_bytes())
    versions = {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}
    return versions | {"fnd": f"{versions['fnd']} ({digest.hexdigest()[:8]})"}
