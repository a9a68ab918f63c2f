"""A Dask cluster on loopback that has no workers, or loses its scheduler, raises an InputError."""

import logging
from threading import Event

import dask
import pytest
from distributed import Client, LocalCluster
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.runtime import cluster as cluster_module
from pdbn_jax.runtime.cluster import MonitoredExecutor, map_on_executor

JOBS = {
    "blocks": lambda survey, executor: pdbn.structure_step(survey, THETA, model="foodweb", executor=executor),
    "replicates": lambda survey, executor: pdbn.learn_replicates([survey], model="foodweb", executor=executor),
}


@pytest.fixture
def client(monkeypatch):
    """A client of a scheduler that has no workers."""
    monkeypatch.setattr(cluster_module, "CLUSTER_TIMEOUT_SECONDS", 2.0)
    monkeypatch.setattr(cluster_module, "PROBE_INTERVAL_SECONDS", 0.1)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=0, **settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("job", JOBS)
def test_no_workers_raises_input_error(client, job):
    with pytest.raises(pdbn.InputError, match=r"127\.0\.0\.1.* no workers"):
        JOBS[job](simulated()[0], client.get_executor())


def test_a_lost_scheduler_raises_input_error(client):
    cluster, executor = client.cluster, MonitoredExecutor(client.get_executor())
    future = executor.submit(abs, 1)
    client.sync(cluster.scheduler.close)
    with pytest.raises(pdbn.InputError, match="unreachable"):
        while not executor.poll_completed([future]):
            pass
    client.close()
    with pytest.raises(pdbn.InputError, match="unreachable"):
        map_on_executor(client.get_executor(), abs, [1])
    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):  # closing tries to reconnect
        cluster.close()


def test_an_unresponsive_scheduler_raises_input_error(client, monkeypatch):
    test_finished = Event()
    monkeypatch.setattr(client, "nthreads", lambda: test_finished.wait(60))
    with pytest.raises(pdbn.InputError, match="unreachable"):
        map_on_executor(client.get_executor(), abs, [1])
    test_finished.set()


def test_a_task_may_outlast_the_timeout_while_there_are_workers(client, monkeypatch):
    probe_count, executor = 0, client.get_executor()

    def report_one_worker():
        nonlocal probe_count
        probe_count += 1
        return {"worker": 1}

    monkeypatch.setattr(client, "nthreads", report_one_worker)
    monitored_executor = MonitoredExecutor(executor)
    future = monitored_executor.submit(abs, 1)
    while probe_count * cluster_module.PROBE_INTERVAL_SECONDS <= cluster_module.CLUSTER_TIMEOUT_SECONDS:
        assert not monitored_executor.poll_completed([future])
    future.cancel()
