"""Telemetry, from real processes and from what a stand-in nvidia-smi prints."""

import os

import pytest
from helpers import write
from owned import add_program

from spotrun.agent.sampler import Sampler
from spotrun.agent.samples import Samples
from spotrun.timings import timings

TWO_GPUS = "0, GPU-a, 20, 3072, 15360, 30.5\n1, GPU-b, 80, 8192, 15360, 60.5"


@pytest.fixture
def sampled(tmp_path, monkeypatch):
    """Samples trials, each of which is its slot's GPUs and its pids."""
    monkeypatch.setenv("SPOTRUN_NVIDIA_SMI", str(tmp_path / "bin/nvidia-smi"))

    def sample(trials, gpus=TWO_GPUS, processes="", script=None, times=1):
        write(tmp_path, {"gpus": gpus, "processes": processes})
        usual = f'cd {tmp_path}; case "$1" in --query-gpu*) cat gpus;; *) cat processes;; esac'
        if script != "":
            add_program(tmp_path, "nvidia-smi", f"#!/bin/sh\n{script or usual}")
        all_samples = [Samples(names) for names, _ in trials]
        for samples, (_, pids) in zip(all_samples, trials, strict=True):
            samples.start(pids.copy, now=0)
        sampler = Sampler(len(trials), lambda: all_samples)
        sampler.sample_processes()
        for _ in range(times):
            sampler.sample_gpus()
        return [each.telemetry for each in all_samples]

    return sample


def gpu_figures(all_used):
    return [(each.gpu_utilization, each.gpu_memory_peak_gb, each.gpu_watts) for each in all_used]


def test_trials_that_share_a_gpu_each_get_their_own_memory(sampled):
    processes = "GPU-a, 11, 512\nGPU-a, 12, 512\nGPU-a, 21, 2048\nGPU-b, 99, 8192"
    used = sampled([(["0"], [11, 12]), (["GPU-a"], [21])], processes=processes)
    assert gpu_figures(used) == [(0.2, 1, 30.5), (0.2, 2, 30.5)]
    assert [(each.trials_per_gpu, each.gpu_memory_gb) for each in used] == [(2, 15)] * 2


def test_a_trial_on_two_gpus_gets_their_mean_even_if_it_uses_only_one(sampled):
    used = sampled([(["0", "1"], [11])], processes="GPU-b, 11, 8192")
    assert gpu_figures(used) == [(0.5, 8, 45.5)]


def test_the_gpu_that_holds_the_process_counts_where_cuda_numbers_them_differently(sampled):
    assert gpu_figures(sampled([(["0"], [11])], processes="GPU-b, 11, 8192")) == [(0.8, 8, 60.5)]


@pytest.mark.parametrize("processes", ["", "GPU-a, 11, [N/A]", "GPU-a, 7777, 3072"])
def test_where_processes_are_not_named_only_a_lone_trial_gets_the_gpus_memory(sampled, processes):
    trials = [(["0"], [11]), (["1"], [21]), (["1"], [31])]
    assert [e.gpu_memory_peak_gb for e in sampled(trials, processes=processes)] == [3, None, None]


def test_a_gpu_counts_as_unused_only_after_several_looks(sampled):
    idle = {"trials": [(["0"], [11])], "gpus": "0, GPU-a, 0, 0, 15360, 9"}
    assert gpu_figures(sampled(**idle, times=2)) == [(None, None, None)]
    assert gpu_figures(sampled(**idle, times=4)) == [(0, 0, 9)]


@pytest.mark.parametrize(
    "driver",
    [
        {"script": ""},
        {"script": "echo 'NVIDIA-SMI has failed because it could not reach the driver.'; exit 9"},
        {"script": "exec sleep 600"},
        {"gpus": "0, GPU-a, [N/A], [Insufficient Permissions], [GPU is lost], nan"},
    ],
)
def test_a_missing_hung_or_silent_driver_means_unknown(sampled, driver, monkeypatch):
    monkeypatch.setattr(timings, "heartbeat_s", 0.3)
    (used,) = sampled([(["0"], [os.getpid()])], **driver)
    assert gpu_figures([used]) == [(None, None, None)]
    assert 0.01 < used.memory_peak_gb < used.memory_gb
