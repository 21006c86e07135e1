"""Energy measurement, on a powercap directory and an NVML that the tests simulate."""

from types import SimpleNamespace

import pynvml
import pytest
import torch
from bench_helpers import run_bench

from fnd.models.majority.model import MajorityModel
from fnd.runner import energy
from fnd.runner.energy import EnergyMeter, EnergyReading

ZONE_NAMES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}
RANGE_JOULES = 1_000


class SimulatedMachine:
    """Each RAPL zone draws 10 W, and the GPU 100 W, while `run_for` advances the clock."""

    def __init__(self, directory):
        self.directory, self.seconds, self.other_cpu_seconds = directory, 0.0, 0.0
        for zone, name in ZONE_NAMES.items():
            (directory / zone).mkdir(parents=True)
            (directory / zone / "name").write_text(f"{name}\n")
            (directory / zone / "max_energy_range_uj").write_text(f"{RANGE_JOULES * 10**6}\n")
        self.run_for(7)

    def run_for(self, seconds):
        self.seconds += seconds
        for zone in ZONE_NAMES:
            (self.directory / zone / "energy_uj").write_text(f"{round(1e6 * (10 * self.seconds % RANGE_JOULES))}\n")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    machine = SimulatedMachine(tmp_path / "powercap")
    monkeypatch.setattr(energy, "_POWERCAP_DIRECTORY", machine.directory)
    monkeypatch.setattr(energy, "perf_counter", lambda: machine.seconds)
    monkeypatch.setattr(energy, "_read_other_cpu_seconds", lambda: machine.other_cpu_seconds)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="1234"))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-1234": 100}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda watts: 1e3 * watts * machine.seconds)
    return machine


def measure_interval(machine, device, seconds):
    with EnergyMeter(device) as meter:
        machine.run_for(seconds)
    return meter.reading


@pytest.mark.parametrize(("device", "expected_total"), [("cpu", (150, "cpu+dram")), ("cuda", (650, "cpu+dram+gpu"))])
def test_total_counts_packages_memory_and_the_gpu_once(machine, device, expected_total):
    assert measure_interval(machine, device, 5).compute_total() == expected_total


def test_counter_that_wraps_around_several_times_is_summed_by_polling(machine, monkeypatch):
    meter, intervals = EnergyMeter("cpu"), [90] * 4

    def wait_for_next_poll(timeout):
        """Advance the clock in the polling thread, until `intervals` are used up."""
        if intervals:
            machine.run_for(intervals.pop())
            return False
        return True

    with meter:
        monkeypatch.setattr(meter._stop_event, "wait", wait_for_next_poll)
        meter._poll_counters()
    assert meter.reading.compute_total() == (3 * 10 * 360, "cpu+dram")


@pytest.mark.parametrize(("device", "seconds"), [("cpu", 0.05), ("cuda", 1)])
def test_interval_shorter_than_the_counters_resolve_is_not_measured(machine, device, seconds):
    reading = measure_interval(machine, device, seconds)
    assert reading.compute_total() == (None, None)
    assert (reading + measure_interval(machine, device, 2)).compute_total()[0] > 60


def test_reading_of_another_duration_than_the_charged_one_is_not_measured(machine):
    reading = measure_interval(machine, "cpu", 5)
    assert reading.compute_total(charged_seconds=5.1) == (150, "cpu+dram")
    assert reading.compute_total(charged_seconds=8) == (None, None)


def test_unreadable_rapl_leaves_a_figure_for_the_gpu_alone(machine):
    (machine.directory / "intel-rapl:1" / "max_energy_range_uj").unlink()
    assert measure_interval(machine, "cuda", 5).compute_total() == (500, "gpu")
    assert measure_interval(machine, "cpu", 5).compute_total() == (None, None)


def test_gpu_without_a_counter_is_left_out(machine, monkeypatch):
    def raise_not_supported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", raise_not_supported)
    assert measure_interval(machine, "cuda", 5).compute_total() == (150, "cpu+dram")


def test_cpu_is_left_out_while_other_processes_are_busy(machine):
    with EnergyMeter("cuda") as meter:
        machine.run_for(5)
        machine.other_cpu_seconds += 5
    assert meter.reading.compute_total() == (500, "gpu")


def test_constant_counter_is_not_zero_energy(machine):
    with EnergyMeter("cpu") as meter:
        machine.seconds += 5
    assert meter.reading.compute_total() == (None, None)


def test_sum_keeps_only_the_components_that_cover_all_of_it():
    total = EnergyReading() + EnergyReading(3, {"cpu": 30, "gpu": 300}) + EnergyReading(2, {"gpu": 200})
    assert total.compute_total() == (500, "gpu")


def test_run_stores_the_energy_of_training_and_per_document(machine, inline_jobs, monkeypatch):
    """The fit takes 5 s and each text 10 ms, at 30 W."""
    fit, predict = MajorityModel.fit, MajorityModel.predict
    monkeypatch.setattr(MajorityModel, "fit", lambda *arguments: machine.run_for(5) or fit(*arguments))
    monkeypatch.setattr(
        MajorityModel, "predict", lambda self, texts: machine.run_for(0.01 * len(texts)) or predict(self, texts)
    )
    for module_name in ("costs", "profiling"):
        monkeypatch.setattr(f"fnd.runner.{module_name}.perf_counter", lambda: machine.seconds)
    row = run_bench("majority", accuracy_only=False).results.row(0, named=True)
    assert (row["train_energy_joules"], row["cpu_joules_per_document"]) == pytest.approx((150, 0.3))
    assert (row["train_energy_components"], row["cpu_energy_components"]) == ("cpu+dram", "cpu+dram")
    assert row["gpu_joules_per_document"] is None
