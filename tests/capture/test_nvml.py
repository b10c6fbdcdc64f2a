"""The real pynvml against the stand-in library."""

import math
import time

import numpy as np
import pandas as pd
import pynvml
import pytest

from perfscope.collectors.live.nvml import PowerSampler
from perfscope.collectors.live.sensors import close_sensors, open_sensors
from tests.standins.nvml import BUSY, Card, Reading, uuid


def sample():
    sampler = PowerSampler()
    sampler.start()
    return sampler.stop()


def test_samples_both_ends_in_si_units(machine):
    nvml = machine(Card(limit_w=450))
    sampler = PowerSampler()
    sampler.start()
    nvml.busy_file().touch()
    stopped_ns = time.time_ns()
    run = sampler.stop()
    first, last = run.power.iloc[0], run.power.iloc[-1]
    assert first.time_ns < stopped_ns <= last.time_ns
    assert (first.power_w, first.throttle_reasons, first.energy_j) == (70, 1, pytest.approx(5e6, abs=1e3))
    assert (last.power_w, last.instant_power_w, last.sm_clock_hz, last.memory_clock_hz) == (500, 500, 1.98e9, 2.619e9)
    assert (last.temperature_c, last.memory_bytes, last.utilization) == (70, 2**33, 1)
    (device,) = run.info.devices
    assert (device.uuid, device.gpu.id, device.power_limit_w, device.idle_power_w) == (uuid(0), "h100-sxm", 450, 70)


def test_drain_gives_each_sample_once(machine):
    machine()
    sampler = PowerSampler()
    sampler.start()
    times = []
    while len(times) < 4:
        time.sleep(0.05)
        times += list(sampler.drain().power.time_ns)
    times += list(sampler.stop().power.time_ns)
    assert times == sorted(set(times))


@pytest.mark.parametrize("call", ["InstantField", "FieldValues"])
def test_a_failed_instant_field_falls_back_to_the_average(machine, call):
    machine(Card(readings=(BUSY,), faults={call: pynvml.NVML_ERROR_NOT_SUPPORTED}))
    power = sample().power
    assert set(power.power_w) == {480}
    assert power.instant_power_w.isna().all()


@pytest.mark.parametrize("value_type", [pynvml.NVML_VALUE_TYPE_DOUBLE, pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG])
def test_field_values_are_read_by_their_type(machine, value_type):
    machine(Card(readings=(BUSY,), value_type=value_type))
    assert set(sample().power.power_w) == {500}


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NOT_READY, 999, 77])
def test_a_failed_energy_counter_is_unknown_and_not_zero(machine, code):
    machine(Card(faults={"TotalEnergyConsumption": code}))
    power = sample().power
    assert power.energy_j.isna().all()
    assert set(power.power_w) == {70}


def test_zero_watts_is_unknown(machine):
    machine(Card(readings=(Reading(power_w=0, instant_w=0),)))
    run = sample()
    assert run.power.power_w.isna().all()
    assert run.info.devices[0].idle_power_w is None


def test_an_older_driver_answers_through_the_older_calls(machine):
    missing = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
    machine(Card(readings=(BUSY,), faults={"MemoryInfo_v2": missing, "CurrentClocksEventReasons": missing}))
    row = sample().power.iloc[0]
    assert (row.memory_bytes, row.throttle_reasons) == (2**33, 0)


def test_a_gpu_that_falls_off_the_bus_costs_only_its_samples(machine):
    nvml = machine(Card(faults={"*": pynvml.NVML_ERROR_GPU_IS_LOST}, faults_from_s=50), Card(uuid=uuid(1)))
    sampler = PowerSampler()
    sampler.start()
    nvml.set_clock(60)
    last = sampler.stop().power.drop_duplicates("device", keep="last").set_index("device")
    assert last.loc[0].drop("time_ns").isna().all()
    assert last.power_w[1] == 70


def test_ids_stay_nvml_indices_past_a_gpu_that_we_may_not_open(machine):
    machine(Card(faults={"HandleByIndex": pynvml.NVML_ERROR_NO_PERMISSION}), Card(uuid=uuid(1)))
    assert [(device.id, device.uuid) for device in sample().info.devices] == [(1, uuid(1))]


def test_a_name_that_is_not_utf8_costs_only_the_name(machine):
    machine(Card(name="\udcf8\udc95\udca0"))
    (device,) = sample().info.devices
    assert (device.name, device.gpu.sm_count) == (None, 132)


def test_a_card_outside_the_catalogue_describes_itself(machine):
    machine(Card(name="NVIDIA X1", capability=(8, 0), cores=64 * 50, max_mhz=1000, memory_mhz=1000, bus_bits=1024))
    gpu = sample().info.devices[0].gpu
    assert (gpu.source, gpu.sm_count, gpu.dram_bytes_per_s) == ("device", 50, 256e9)
    assert gpu.peak("fp32") == pytest.approx(50 * 64 * 2 * 1e9, rel=0.01)


@pytest.mark.parametrize("card", [Card(readings=(BUSY,)), Card(slices=(uuid(9, "MIG"),))])
def test_idle_power_needs_a_gpu_known_to_be_idle(machine, card):
    machine(card)
    assert sample().info.devices[0].idle_power_w is None


@pytest.mark.parametrize(("code", "fix"), [(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "reboot"), (77, "nvidia-smi")])
def test_without_nvml_the_run_says_why(machine, code, fix):
    machine(init_error=code)
    run = sample()
    assert run.power.empty
    assert fix in run.info.missing["power"]


@pytest.mark.parametrize("name", ["step_a100", "step_k40m", "step_rtx3090", "step_rtx4090"])
def test_real_logs_sampled_every_100_ms_keep_their_energy(machine, profiles, name):
    log = pd.read_csv(profiles / "smi" / f"{name}.csv", skipinitialspace=True)
    stamps = pd.to_datetime(log.timestamp)
    seconds = (stamps - stamps[0]).dt.total_seconds()
    instant = log.get("power.draw.instant [W]")
    best = log["power.draw [W]"] if instant is None else instant
    readings = tuple(Reading(*row) for row in zip(seconds, log["power.draw [W]"], best, strict=True))
    faults = {"InstantField": pynvml.NVML_ERROR_NOT_SUPPORTED} if instant is None else {}
    nvml = machine(Card(readings=readings, faults=faults))
    (sensor,) = open_sensors()
    times, samples = np.append(np.arange(0, seconds.iloc[-1], 0.1), seconds.iloc[-1]), []
    for time_s in times:
        nvml.set_clock(float(time_s))
        samples.append(sensor.read())
    close_sensors()

    sampled_w = [sample.power_w for sample in samples]
    assert sampled_w == pytest.approx(list(best[np.searchsorted(seconds, times, side="right") - 1]))
    assert math.isnan(samples[0].instant_power_w) == (instant is None)
    logged_j = np.trapezoid(best, seconds)
    assert np.trapezoid(sampled_w, times) == pytest.approx(logged_j, rel=0.01)
    assert samples[-1].energy_j - samples[0].energy_j == pytest.approx(logged_j, rel=0.01)


@pytest.mark.parametrize("gone", ["Temperature", "TemperatureV"])
@pytest.mark.parametrize("where", ["pynvml", "driver"])
def test_either_temperature_call_will_do(machine, monkeypatch, gone, where):
    if not hasattr(pynvml, "nvmlDeviceGetTemperatureV"):
        pytest.skip("this pynvml has only the older call")
    machine(Card(faults={gone: pynvml.NVML_ERROR_FUNCTION_NOT_FOUND} if where == "driver" else {}))
    if where == "pynvml":
        monkeypatch.delattr(pynvml, f"nvmlDeviceGet{gone}", raising=False)
    assert set(sample().power.temperature_c) == {35}
