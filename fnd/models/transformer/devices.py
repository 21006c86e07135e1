"""Detecting supported GPUs, and selecting a device's floating-point type."""

import re

import torch

PRECISION_NAMES_BY_DTYPE = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


def get_gpu_name() -> str | None:
    """Return the name of the first CUDA device that this build of torch supports, if there is one."""
    return next(filter(None, list_gpu_names()), None)


def get_mps_name() -> str | None:
    """Return the name of the Apple GPU, if torch can use one."""
    return torch.backends.mps.get_name() if torch.backends.mps.is_available() else None


def list_gpu_names() -> list[str | None]:
    """Return the name of each visible CUDA device, by index. One that this build of torch does not support is None."""
    indices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [torch.cuda.get_device_name(index) if _is_gpu_supported(index) else None for index in indices]


def describe_unsupported_gpus() -> str | None:
    """Name the visible GPUs that this build of torch has no kernels for, with the remedy, or return None."""
    descriptions = dict.fromkeys(
        "{} (compute capability {}.{})".format(
            torch.cuda.get_device_name(index), *torch.cuda.get_device_capability(index)
        )
        for index, name in enumerate(list_gpu_names())
        if name is None
    )
    if not descriptions:
        return None
    return (
        f"torch {torch.__version__} cannot run on {' or '.join(descriptions)}: it was built for "
        f"{', '.join(torch.cuda.get_arch_list())}. Install a build of torch for that compute capability "
        "(see pytorch.org/get-started/locally)."
    )


def activate_device(device_type: str) -> torch.device:
    """Return the device for `device_type`. If the current CUDA GPU is unsupported, the first supported one replaces it."""
    if device_type != "cuda":
        return torch.device(device_type)
    if not _is_gpu_supported(torch.cuda.current_device()):
        torch.cuda.set_device(list_gpu_names().index(get_gpu_name()))
    return torch.device("cuda", torch.cuda.current_device())


def _is_gpu_supported(index: int) -> bool:
    """Apply CUDA's compatibility rules. ROCm builds name their architectures differently, and are not checked.

    Binary code (sm_XY) runs on later minor versions, and PTX (compute_XY) on all later versions. The suffix `a` limits
    either to that exact version, and `f` to that major version.
    """
    capability = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor, suffix in targets:
        target = (int(major), int(minor))
        is_compatible = capability >= target and (capability[0] == target[0] or (kind == "compute" and not suffix))
        if capability == target or (is_compatible and suffix != "a"):
            return True
    return not targets


def select_dtype(device: torch.device) -> torch.dtype:
    """Choose bf16 where the hardware computes in it, fp16 on older GPUs such as the T4, and otherwise fp32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.float32
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32
