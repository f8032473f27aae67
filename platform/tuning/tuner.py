"""Runs a sweep's jobs as the trials of one Ray `Tuner`."""

import functools
import os
import pickle
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from platform.common.cache import get_cache_root
from platform.common.shutdown import ShutdownRequest
from platform.data.dataset import load_dataset
from platform.models.pretrained import hash_weights_file
from platform.planning.placement import Placement
from platform.provenance.snapshot import get_method_sources
from platform.training.feature_cache import load_training_inputs
from platform.training.job import Job
from platform.tuning.cluster import Cluster, select_node
from platform.tuning.file_server import FileServer
from platform.tuning.messages import JobSource, WorkerConfig
from platform.tuning.ray_internals import HOME_VARIABLES
from platform.tuning.scheduler import JobScheduler, JobSearcher
from platform.tuning.trainable import JobTrainable
from platform.tuning.worker import pack_dataset


def run_tuner(
    study_name: str,
    source: JobSource,
    cluster: Cluster,
    placement: Placement,
    count_slots: Callable[[], int],
    shutdown: ShutdownRequest,
) -> None:
    """Run jobs until `source` has none left, or until they have saved checkpoints after `shutdown`."""
    server_options = {"num_cpus": 0, "label_selector": select_node(), "enable_task_events": False}
    worker_config = WorkerConfig(
        study_name,
        pickle.dumps(placement.node),
        placement.node.requested_resources.workers,
        placement.resources,
        cluster.scratch_directory,
        cluster.is_local,
        # A local Ray has a private home directory, and the libraries in a worker expect the user's.
        {name: os.environ[name] for name in HOME_VARIABLES if cluster.is_local and name in os.environ},
        ray.remote(FileServer).options(**server_options).remote(get_cache_root()),
        ray.put(get_method_sources()),
    )
    pack_dataset_once = functools.cache(pack_dataset)

    def create_config(job: Job) -> dict[str, Any]:
        settings = job.config.settings  # the job's own, because `image_size` may be searched
        dataset = load_training_inputs(load_dataset(settings), settings, cluster.hardware)
        payload = pickle.dumps(job), pack_dataset_once(dataset), hash_weights_file(settings.weights)
        return {"job": payload, "worker_config": worker_config}

    scheduler = JobScheduler(source, count_slots, shutdown, worker_config.file_server)
    # The workers reserve the CPUs and GPUs. The actor must request something, and outlive the other nodes.
    actor_resources = tune.PlacementGroupFactory([{"memory": 1}], bundle_label_selector=[select_node()])
    tuner = tune.Tuner(
        tune.with_resources(JobTrainable, actor_resources),
        tune_config=tune.TuneConfig(
            search_alg=JobSearcher(scheduler, create_config),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(cluster.scratch_directory),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=-1),  # the scheduler applies the limit
        ),
    )
    try:
        tuner.fit()
    except tune.TuneError as error:  # Tune wraps the scheduler's exceptions, such as that of a full disk
        raise error.__context__ or error from None
