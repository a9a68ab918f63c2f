"""A real Dask cluster on loopback gives the local results."""

import logging
import os
import signal
from concurrent.futures import Executor

import pytest
from distributed import Client
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.models.count.scan.bitset import PackedTransitions

WORKER_COUNT = 2
OPTIONS = {"model": "foodweb", "max_parents": 2}
parametrize_search = pytest.mark.parametrize("exhaustive", [True, False], ids=["exhaustive", "screened"])


@pytest.fixture(scope="module")
def client(share_executables):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with Client(n_workers=WORKER_COUNT, threads_per_worker=1, set_as_default=False, **settings) as client:
        client.run(share_executables)
        yield client


@pytest.fixture(scope="module")
def survey():
    return simulated(260, times=100)[0]


class CountingExecutor(Executor):
    """Counts the tasks, and those that carry the survey."""

    def __init__(self, executor):
        self.executor, self.task_count, self.data_task_count = executor, 0, 0

    def submit(self, function, *arguments):
        self.task_count += 1
        self.data_task_count += any(isinstance(argument, PackedTransitions) for argument in arguments)
        return self.executor.submit(function, *arguments)


def get_executed_counts(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def assert_same_result(remote, local):
    assert remote.network == local.network
    assert remote.objective == pytest.approx(local.objective, rel=1e-12)
    assert (remote.status, remote.proven_optimal) == (local.status, local.proven_optimal)


@parametrize_search
def test_remote_blocks_equal_local_results(client, survey, exhaustive):
    executor, executed_before = CountingExecutor(client.get_executor()), get_executed_counts(client)
    remote = pdbn.learn(survey, exhaustive=exhaustive, executor=executor, **OPTIONS)
    assert_same_result(remote, pdbn.learn(survey, exhaustive=exhaustive, **OPTIONS))
    assert remote.proven_optimal == exhaustive
    assert all(count > executed_before[worker] for worker, count in get_executed_counts(client).items())
    assert WORKER_COUNT <= executor.data_task_count <= 2 * WORKER_COUNT < executor.task_count / 2


@parametrize_search
def test_cli_with_a_scheduler_equals_local_results(client, survey, exhaustive, tmp_path):
    pdbn.write_survey(survey, tmp_path / "survey.csv")
    executed_before = sum(get_executed_counts(client).values())
    flags = ["--model", "foodweb", "--max-parents", "2", "--exhaustive" if exhaustive else "--no-exhaustive"]
    files = [str(tmp_path / "survey.csv"), "--out", str(tmp_path / "fit")]
    assert run(["learn", *files, *flags, "--scheduler", client.scheduler.address]) == 0
    assert sum(get_executed_counts(client).values()) > executed_before
    assert_same_result(pdbn.load(tmp_path / "fit"), pdbn.learn(survey, exhaustive=exhaustive, **OPTIONS))


def test_remote_replicates_equal_local_results(client):
    surveys, executed_before = [simulated(seed=seed)[0] for seed in range(4)], sum(get_executed_counts(client).values())
    remote = pdbn.learn_replicates(surveys, executor=client.get_executor(), restarts=2, **OPTIONS)
    assert remote == pdbn.learn_replicates(surveys, restarts=2, **OPTIONS)
    assert sum(get_executed_counts(client).values()) == executed_before + len(surveys)


@pytest.mark.parametrize("resample", [pdbn.learn_bootstraps, pdbn.learn_subsets], ids=["bootstraps", "subsets"])
def test_remote_resampling_equals_local_results(client, resample):
    survey, options = simulated(sites=3)[0], {"restarts": 1, **OPTIONS}
    assert resample(survey, 4, executor=client.get_executor(), **options) == resample(survey, 4, **options)


def test_a_time_limit_is_reported(client, survey):
    result = pdbn.structure_step(survey, THETA, executor=client.get_executor(), time_limit=0, **OPTIONS)
    assert (result.status, result.proven_optimal) == ("time_limit", False)


def test_worker_killed_during_a_fit_changes_no_result(client, survey):
    (address, pid), *_ = client.run(os.getpid).items()
    pids_to_kill = [pid]

    def kill_worker(_, fraction):
        if pids_to_kill and 0.3 < fraction < 1:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    remote = pdbn.learn(survey, exhaustive=True, executor=client.get_executor(), progress=kill_worker, **OPTIONS)
    assert address not in client.nthreads()
    assert_same_result(remote, pdbn.learn(survey, exhaustive=True, **OPTIONS))
