import platform

import pytest
import torch

from fnd import InputError
from fnd.models.spec import ModelSpec
from fnd.models.transformer.devices import activate_device
from fnd.runner.dispatch import open_executor
from fnd.runner.machine import find_gpu, list_gpu_ids

COMPUTE_CAPABILITIES = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "H100": (9, 0), "B300": (10, 3)}


@pytest.fixture
def stub_gpus(monkeypatch):
    def patch_cuda(*gpu_names, architectures=("sm_75", "sm_80", "sm_86", "sm_90")):
        device_indices = [0]
        stubs = {
            "is_available": lambda: True,
            "device_count": lambda: len(gpu_names),
            "get_device_name": gpu_names.__getitem__,
            "get_device_capability": lambda index: COMPUTE_CAPABILITIES[gpu_names[index]],
            "get_arch_list": lambda: list(architectures),
            "current_device": lambda: device_indices[-1],
            "set_device": device_indices.append,
        }
        for name, function in stubs.items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return patch_cuda


@pytest.mark.parametrize(
    ("name", "architectures", "is_supported"),
    [
        ("P100", ["sm_75", "sm_80", "compute_80"], False),
        ("V100", ["sm_75", "sm_80"], False),
        ("T4", ["sm_75", "sm_80"], True),
        ("L4", ["sm_86", "sm_90"], True),
        ("H100", ["sm_80", "sm_86"], False),
        ("H100", ["sm_80", "compute_80"], True),
        ("H100", ["sm_90a"], True),
        ("B300", ["sm_100a", "compute_90a"], False),
        ("B300", ["sm_100f"], True),
        ("H100", ["gfx90a", "gfx942"], True),
    ],
)
def test_auto_selects_only_gpus_with_compatible_torch_kernels(stub_gpus, name, architectures, is_supported):
    stub_gpus(name, architectures=architectures)
    assert find_gpu("auto", True) == (name if is_supported else None)


def test_auto_logs_the_reason_for_falling_back_to_the_cpu(stub_gpus, capsys):
    stub_gpus("V100")
    find_gpu("auto", True)
    stderr = capsys.readouterr().err
    assert "cannot run on V100 (compute capability 7.0)" in stderr
    assert "Using the CPU" in stderr


def test_cuda_error_names_the_unsupported_gpus_and_the_remedy(stub_gpus):
    stub_gpus("V100", "P100")
    with pytest.raises(InputError, match=r"V100 \(compute capability 7.0\) or P100 .*sm_75.*Install a build of torch"):
        find_gpu("cuda", True)


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_mixed_gpus_use_the_first_supported_gpu_model(stub_gpus, device):
    stub_gpus("V100", "T4", "H100", "T4")
    assert find_gpu(device, True) == "T4"
    assert list_gpu_ids() == ["1", "3"]
    assert activate_device("cuda") == torch.device("cuda", 1)


@pytest.mark.parametrize(("device", "expected"), [("mps", "mps"), ("auto", None), ("cpu", None)])
def test_apple_gpu_is_used_only_on_request(monkeypatch, stub_gpus, device, expected):
    stub_gpus()
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "get_name", lambda: "Apple M4")
    with open_executor(device, [ModelSpec.model_validate("bert-tiny")]) as executor:
        assert executor.gpu_device == expected


def test_mps_error_names_the_missing_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds no Apple GPU"):
        find_gpu("mps", True)
