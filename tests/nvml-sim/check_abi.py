"""Reads the simulated library through NVIDIA's own binding: check_abi.py LIBRARY"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pynvml as nvml

NOT_SUPPORTED = nvml.NVML_ERROR_NOT_SUPPORTED
GPUS = [
    {
        "uuid": "GPU-a",
        "name": "NVIDIA H100",
        "minor": 3,
        "pci_bus": 0x3B,
        "memory_mib": 81920,
        "reserved_mib": 500,
        "capability": [9, 0],
        "nvlinks": [0x5E, None],
        "recovery_action": 2,
        "remap_failed": True,
        "uncorrected_ecc": 5,
        "utilization": 10,
        "fabric": {"state": 3, "status": 5},
        "processes": [
            {"pid": 6, "memory_mib": 50, "utilization": 9, "window": {"start": 0, "end": 1}},
            {"pid": 7, "memory_mib": 2, "utilization": 30},
            {"pid": 8, "memory_mib": 0, "kind": "graphics"},
            {"pid": 9, "memory_mib": 0, "kind": "mps"},
        ],
    },
    {
        "uuid": "GPU-b",
        "pci_bus": 0x5E,
        "memory_mib": 81920,
        "capability": [8, 0],
        "mig": [
            {"uuid": "MIG-c", "gpu_instance": 2, "size": 3, "memory_mib": 40192},
            {"uuid": "MIG-e", "gpu_instance": 3, "size": 3, "memory_mib": 40192},
        ],
    },
    {"uuid": "GPU-d", "fail": {"*": nvml.NVML_ERROR_GPU_IS_LOST}},
    {"uuid": "GPU-f", "pci_bus": 0x86, "memory_mib": 8192, "capability": [5, 0]},
]


def describe(folder, **fields):
    (folder / "draft").write_text(json.dumps({"dev": str(folder), "gpus": GPUS, "plays_loads": True} | fields))
    (folder / "draft").rename(folder / "nvml-sim.json")


def refusal(call, *arguments):
    try:
        call(*arguments)
    except nvml.NVMLError as error:
        return error.value
    return None


def until(condition):
    deadline = time.monotonic() + 60
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return answer


def check_whole_gpu(gpu, other):
    pci = nvml.nvmlDeviceGetPciInfo(gpu)
    assert (nvml.nvmlDeviceGetUUID(gpu), nvml.nvmlDeviceGetName(gpu)) == ("GPU-a", "NVIDIA H100")
    assert (pci.busId, pci.bus, nvml.nvmlDeviceGetMinorNumber(gpu)) == ("00000000:3B:00.0", 0x3B, 3)
    assert nvml.nvmlDeviceGetCudaComputeCapability(gpu) == (9, 0)
    for version, used in ((None, 502), (nvml.nvmlMemory_v2, 2)):
        memory = nvml.nvmlDeviceGetMemoryInfo(gpu, version)
        assert (memory.total, memory.used, memory.free) == (81920 << 20, used << 20, 81418 << 20)
    assert nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2).reserved == 500 << 20
    [process] = nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
    assert (process.pid, process.usedGpuMemory) == (7, 2 << 20)
    assert [process.pid for process in nvml.nvmlDeviceGetGraphicsRunningProcesses(gpu)] == [8]
    assert [process.pid for process in nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu)] == [9]
    fabric = nvml.c_nvmlGpuFabricInfo_t()
    nvml.nvmlDeviceGetGpuFabricInfo(gpu, ctypes.byref(fabric))
    assert (fabric.state, fabric.status) == (nvml.NVML_GPU_FABRIC_STATE_COMPLETED, 5)
    assert nvml.nvmlDeviceGetIndex(other) == 1
    [action] = nvml.nvmlDeviceGetFieldValues(gpu, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    assert (action.nvmlReturn, action.value.uiVal) == (0, nvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT)
    assert nvml.nvmlDeviceGetRemappedRows(gpu) == (0, 0, 0, 1)
    assert nvml.nvmlDeviceGetTotalEccErrors(gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC) == 5
    assert nvml.nvmlDeviceGetUtilizationRates(gpu).gpu == 40
    assert nvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu, 0).bus == 0x5E
    assert nvml.nvmlDeviceGetNvLinkRemoteDeviceType(gpu, 1) == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH
    assert nvml.nvmlDeviceGetTopologyCommonAncestor(gpu, other) == nvml.NVML_TOPOLOGY_NODE


def check_slices(gpu):
    assert nvml.nvmlDeviceGetMigMode(gpu) == [1, 1]
    part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, 0)
    attributes = nvml.nvmlDeviceGetAttributes(part)
    assert (nvml.nvmlDeviceGetUUID(part), nvml.nvmlDeviceGetGpuInstanceId(part)) == ("MIG-c", 2)
    assert (attributes.gpuInstanceSliceCount, attributes.memorySizeMB) == (3, 40192)
    assert nvml.nvmlGpuInstanceGetInfo(nvml.nvmlDeviceGetGpuInstanceById(gpu, 2)).id == 2


def check_usage(gpu, sliced):
    value_type, samples = nvml.nvmlDeviceGetSamples(gpu, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    assert (value_type, {sample.sampleValue.uiVal for sample in samples}) == (nvml.NVML_VALUE_TYPE_UNSIGNED_INT, {40})
    [process] = nvml.nvmlDeviceGetProcessUtilization(gpu, 0)
    assert (process.pid, process.smUtil) == (7, 40) and process.timeStamp >= samples[-1].timeStamp
    assert (nvml.nvmlDeviceGetPowerUsage(gpu), nvml.nvmlDeviceGetTemperature(gpu, 0)) == (180_000, 50)
    assert refusal(nvml.nvmlDeviceGetSamples, sliced, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0) == NOT_SUPPORTED
    assert refusal(nvml.nvmlDeviceGetProcessUtilization, sliced, 0) == NOT_SUPPORTED


def check_energy(gpu, old):
    def read():
        return time.time() * 1000, nvml.nvmlDeviceGetTotalEnergyConsumption(gpu), time.time() * 1000

    before_first, first, after_first = read()
    until(lambda: read()[0] > after_first + 100)
    before_last, last, after_last = read()
    assert before_last - after_first - 1 <= (last - first) / 180 <= after_last - before_first + 1
    assert refusal(nvml.nvmlDeviceGetTotalEnergyConsumption, old) == NOT_SUPPORTED


def check_plays(gpu, unused, sliced):
    def listed(device):
        running = nvml.nvmlDeviceGetComputeRunningProcesses(device)
        return [(process.pid, process.usedGpuMemory >> 20) for process in running]

    def is_sampled():
        return refusal(nvml.nvmlDeviceGetProcessUtilization, gpu, 0) is None

    variables = {"GPU_LOAD": "90,700,2", "GPUSLOT_UUIDS": "GPU-f,MIG-e,GPU-a"}
    with subprocess.Popen(["/bin/sleep", "1d"], env=variables) as player:
        try:
            until(is_sampled)
            assert listed(gpu) == listed(sliced) == [(player.pid, 700)]
            assert listed(unused) == [(7, 2)]
            assert nvml.nvmlDeviceGetUtilizationRates(gpu).gpu == 90
            slices = [nvml.nvmlDeviceGetMigDeviceHandleByIndex(sliced, index) for index in (0, 1)]
            assert [nvml.nvmlDeviceGetMemoryInfo(part).used >> 20 for part in slices] == [0, 700]
            # A play that is cut short ends at the last scan that saw it, which must come after that sample.
            sampled_at = time.time()
            until(lambda: time.time() > sampled_at + 0.2 and listed(gpu))
        finally:
            player.kill()
        until(lambda: not listed(gpu))
    [process] = nvml.nvmlDeviceGetProcessUtilization(gpu, 0)
    assert (process.pid, process.smUtil) == (player.pid, 90), "its samples outlive it"


def check_limits(folder, gpu, other, sliced):
    cgroup, log = folder / "cgroup", folder / "limits.jsonl"
    unlimited = (nvml.NVML_DEVICE_MEMORY_LIMIT_MAX,) * 2

    def put(device, soft, hard, path=cgroup):
        limits = nvml.c_nvmlSetMemoryLimits_v1_t(nameSpace=bytes(path), softLimit=soft, hardLimit=hard)
        nvml.nvmlDeviceSetMemoryLimits_v1(device, limits)

    def get(device, path=cgroup):
        limits = nvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=bytes(path))
        nvml.nvmlDeviceGetMemoryLimits_v1(device, limits)
        return limits.softLimit, limits.hardLimit, limits.currentUsed

    cgroup.mkdir()
    (cgroup / "cgroup.procs").write_text(f"{os.getpid()}\n7\n")
    assert refusal(put, gpu, 1, 2) == refusal(get, gpu) == nvml.NVML_ERROR_FUNCTION_NOT_FOUND
    describe(folder, has_memory_limits=True, limits_log=str(log))
    until(lambda: refusal(get, gpu) is None)
    assert get(gpu) == (*unlimited, 2 << 20)
    for device in (sliced, nvml.nvmlDeviceGetMigDeviceHandleByIndex(sliced, 0)):
        assert refusal(put, device, 1, 2) == refusal(get, device) == NOT_SUPPORTED
    assert refusal(put, gpu, 1, 2, folder) == refusal(get, gpu, folder) == nvml.NVML_ERROR_NOT_FOUND
    assert refusal(put, gpu, 2, 1) == nvml.NVML_ERROR_INVALID_ARGUMENT
    put(gpu, 1, 2)
    put(gpu, 5 << 30, 20 << 30)
    assert (get(gpu), get(other)) == ((5 << 30, 20 << 30, 2 << 20), (*unlimited, 0))
    _, last = map(json.loads, log.read_text().splitlines())
    assert (last["uuid"], last["cgroup"], last["soft"], last["hard"]) == ("GPU-a", str(cgroup), 5 << 30, 20 << 30)
    assert last["pids"][0] == {"pid": os.getpid(), "comm": Path("/proc/self/comm").read_text().strip()}


def check_events(folder, gpu):
    events = nvml.nvmlEventSetCreate()
    nvml.nvmlDeviceRegisterEvents(gpu, nvml.nvmlEventTypeXidCriticalError, events)
    describe(folder, xids=[{"gpu": 1, "code": 79, "gpu_instance": 2}])
    event = nvml.nvmlEventSetWait_v2(events, 60_000)
    assert (nvml.nvmlDeviceGetUUID(event.device), event.eventData, event.gpuInstanceId) == ("GPU-b", 79, 2)


def main():
    if len(sys.argv) > 1:
        # The binding loads the library by name, and the loader reads its path only at start.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(sys.argv[1], Path(folder, "libnvidia-ml.so.1"))
            sys.exit(subprocess.call([sys.executable, __file__], env={"LD_LIBRARY_PATH": folder}))
    folder = Path(os.environ["LD_LIBRARY_PATH"])
    for name in ("nvidiactl", "nvidia0", "nvidia3"):
        (folder / name).touch()
    describe(folder)
    nvml.nvmlInit()
    assert (nvml.nvmlDeviceGetCount(), nvml.nvmlSystemGetDriverVersion()) == (3, "580.65.06"), (
        "the lost GPU is left out"
    )
    whole, sliced = nvml.nvmlDeviceGetHandleByIndex(0), nvml.nvmlDeviceGetHandleByUUID("GPU-b")
    check_whole_gpu(whole, sliced)
    check_slices(sliced)
    check_usage(whole, sliced)
    old = nvml.nvmlDeviceGetHandleByUUID("GPU-f")
    check_energy(whole, old)
    check_plays(old, whole, sliced)
    check_limits(folder, whole, old, sliced)
    check_events(folder, sliced)
    nvml.nvmlShutdown()


main()
