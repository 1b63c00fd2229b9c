"""Plays known loads to an NVML, and checks its samples: check_samples.py real|simulated FOLDER

FOLDER is where that library's machine is described. `tests/nvidia/check-samples` runs this on both, so whatever is
asserted here is true of NVIDIA's library and of the simulator alike.
"""

import ctypes
import itertools
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pynvml as nvml

LIBRARY, FOLDER = sys.argv[1], Path(sys.argv[2])
SECOND = 1_000_000
PER_SECOND = 6
RING_SIZE = 72


class Load(NamedTuple):
    """Its times are in seconds from the start of the play."""

    pid: int
    percent: int
    start: int
    end: int


def describe_to_kernel(rows):
    (FOLDER / "loads").write_text("".join(f"0 {pid} {percent} {start} {end}\n" for pid, percent, start, end in rows))


def describe_to_simulator(rows):
    processes = [
        {"pid": pid, "memory_mib": 1, "utilization": percent, "window": {"start": start, "end": end}}
        for pid, percent, start, end in rows
    ]
    (FOLDER / "draft").write_text(json.dumps({"gpus": [{"uuid": "GPU-a", "processes": processes}]}))
    (FOLDER / "draft").rename(FOLDER / "nvml-sim.json")
    # This makes it read the description at once.
    nvml.nvmlInit()


def play(*loads):
    """Returns the start in microseconds. It is four whole seconds ago, so nothing need be waited for."""
    start = int(time.time()) - 4
    rows = [(load.pid, load.percent, 1000 * (start + load.start), 1000 * (start + load.end)) for load in loads]
    {"real": describe_to_kernel, "simulated": describe_to_simulator}[LIBRARY](rows)
    return start * SECOND


def samples(gpu, last_seen):
    value_type, found = nvml.nvmlDeviceGetSamples(gpu, nvml.NVML_GPU_UTILIZATION_SAMPLES, last_seen)
    assert value_type == nvml.NVML_VALUE_TYPE_UNSIGNED_INT
    return {sample.timeStamp: sample.sampleValue.uiVal for sample in found}


def processes(gpu, last_seen):
    entries = nvml.nvmlDeviceGetProcessUtilization(gpu, last_seen)
    by_pid = {entry.pid: entry for entry in entries}
    assert len(by_pid) == len(entries), "a process has one entry"
    return by_pid


def finds_nothing(read, gpu, last_seen):
    try:
        read(gpu, last_seen)
    except nvml.NVMLError_NotFound:
        return True
    return False


def assert_reads(entry, percent):
    # NVIDIA's library rounds up a sum that is not exact, so even a steady 100 can read 101.
    assert percent <= entry.smUtil <= percent + 1, f"{entry.smUtil} is not {percent}"


def the_ring_gives_its_newest_71_samples_oldest_first(gpu):
    play()
    before = time.time() * SECOND
    times = list(samples(gpu, 0))
    assert len(times) == RING_SIZE - 1
    assert {later - earlier for earlier, later in itertools.pairwise(times)} == {166_666, 166_667}
    assert before - 170_000 <= times[-1] <= time.time() * SECOND


def only_samples_over_100_microseconds_after_the_last_seen_are_given(gpu):
    start = play(Load(11, 80, 0, 3))
    assert min(samples(gpu, start - 101)) == start
    assert min(samples(gpu, start - 100)) == min(samples(gpu, start)) == start + SECOND // PER_SECOND
    assert finds_nothing(samples, gpu, start + 3600 * SECOND)
    assert finds_nothing(processes, gpu, processes(gpu, 0)[11].timeStamp)


def a_sample_is_the_sum_of_the_loads_up_to_100(gpu):
    start = play(Load(11, 30, 0, 3), Load(22, 20, 1, 2), Load(33, 90, 2, 3))
    expected = [percent for percent in (30, 50, 100, 0) for _ in range(PER_SECOND)]
    assert list(samples(gpu, start - 1000).values())[: len(expected)] == expected


def an_idle_gpu_has_samples_of_zero_and_no_process(gpu):
    play(Load(11, 0, 0, 3600))
    assert set(samples(gpu, 0).values()) == {0}
    assert finds_nothing(processes, gpu, 0)


def a_process_that_has_ended_is_stamped_with_its_last_sample(gpu):
    start = play(Load(11, 80, 0, 2))
    assert nvml.nvmlDeviceGetComputeRunningProcesses(gpu) == []
    assert processes(gpu, 0)[11].timeStamp == start + 2 * SECOND - 166_667


def idle_time_does_not_lower_the_figure_of_a_process(gpu):
    start = play(Load(11, 80, 0, 1), Load(11, 80, 2, 3))
    assert_reads(processes(gpu, start - 1000)[11], 80)


def the_time_of_another_process_does_lower_it(gpu):
    start = play(Load(11, 100, 0, 1), Load(22, 50, 1, 4))
    both = processes(gpu, 0)
    assert_reads(both[11], 25)
    assert_reads(both[22], 38)
    later = processes(gpu, start + SECOND)
    assert list(later) == [22]
    assert_reads(later[22], 50)


def processes_that_run_together_share_the_samples_by_their_loads(gpu):
    play(Load(11, 60, 0, 4), Load(22, 20, 0, 4))
    both = processes(gpu, 0)
    # One of the 24 samples is worth over 3 points.
    assert abs(both[11].smUtil - 60) <= 8 and abs(both[22].smUtil - 20) <= 8
    assert 80 <= both[11].smUtil + both[22].smUtil <= 82


def counts_and_small_buffers_get_the_same_answers(gpu):
    def ask_for_samples(room, buffer):
        count, value_type = ctypes.c_uint(room), ctypes.c_uint()
        call = nvml._nvmlGetFunctionPointer("nvmlDeviceGetSamples")
        kind = nvml.NVML_GPU_UTILIZATION_SAMPLES
        return call(
            gpu, kind, ctypes.c_ulonglong(0), ctypes.byref(value_type), ctypes.byref(count), buffer
        ), count.value

    def ask_for_processes(room, buffer):
        count = ctypes.c_uint(room)
        call = nvml._nvmlGetFunctionPointer("nvmlDeviceGetProcessUtilization")
        return call(gpu, buffer, ctypes.byref(count), ctypes.c_ulonglong(0)), count.value

    too_small = (nvml.NVML_ERROR_INSUFFICIENT_SIZE, RING_SIZE)
    sample_buffer = (nvml.c_nvmlSample_t * RING_SIZE)()
    process_buffer = (nvml.c_nvmlProcessUtilizationSample_t * RING_SIZE)()
    for loads in ([], [Load(11, 80, 0, 3)]):
        play(*loads)
        assert ask_for_samples(0, None) == (nvml.NVML_SUCCESS, RING_SIZE)
        assert ask_for_samples(0, sample_buffer) == (nvml.NVML_ERROR_INVALID_ARGUMENT, 0)
        assert ask_for_samples(2, sample_buffer) == (nvml.NVML_SUCCESS, 2)
        assert ask_for_processes(0, None) == too_small
        assert ask_for_processes(RING_SIZE - 1, process_buffer) == too_small
    assert ask_for_processes(RING_SIZE, process_buffer) == (nvml.NVML_SUCCESS, 1)


def main():
    play()
    nvml.nvmlInit()
    gpu = nvml.nvmlDeviceGetHandleByIndex(0)
    for check in (
        the_ring_gives_its_newest_71_samples_oldest_first,
        only_samples_over_100_microseconds_after_the_last_seen_are_given,
        a_sample_is_the_sum_of_the_loads_up_to_100,
        an_idle_gpu_has_samples_of_zero_and_no_process,
        a_process_that_has_ended_is_stamped_with_its_last_sample,
        idle_time_does_not_lower_the_figure_of_a_process,
        the_time_of_another_process_does_lower_it,
        processes_that_run_together_share_the_samples_by_their_loads,
        counts_and_small_buffers_get_the_same_answers,
    ):
        check(gpu)
        print(f"{LIBRARY}: {check.__name__} ... ok")


main()
