"""Runs jobs on Ray, which is started when the first job needs it."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Self

import cloudpickle
import pyarrow as pa

from backdrop.protocols.executor import FilePipeline, RemoteCall, ShardMapper, TrialSource
from backdrop.protocols.task import Task
from backdrop.runtime.capacity import ONE_CPU, ResourceRequest
from backdrop.runtime.gpus import UnusableGpuError, check_gpu
from backdrop.runtime.monitor import MONITOR_INTERVAL_SECONDS
from backdrop.runtime.ray_compat import ignore_remote_args_warning
from backdrop.runtime.session import RaySession
from backdrop.runtime.tasks import submit_task
from backdrop.runtime.worker_errors import MAX_RETRIES, translate_worker_errors
from recsys.settings import Settings

logger = logging.getLogger(__name__)


class RayExecutor:
    """An `Executor` on Ray tasks, Ray Data and Ray Tune. It owns the `session`."""

    check_gpu = staticmethod(check_gpu)  # sent to each worker that reserves a GPU

    def __init__(self, session: RaySession) -> None:
        self.session = session
        self.callbacks = session.callbacks
        self._last_shared: tuple[object, Any] | None = None  # a value and its object reference

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> bool | None:
        self._last_shared = None
        return self.session.__exit__(*exception_info)

    @property
    def is_distributed(self) -> bool:
        return self.session.is_distributed

    @property
    def name(self) -> str:
        return str(self.session.log_path)

    def count_slots(self, uses_gpu: bool = False) -> int:
        self.session.start()
        return self.session.monitor.capacity.count_target_slots(self.select_request(uses_gpu))

    def count_max_cpus(self) -> int:
        self.session.start()
        return max(1, self.session.monitor.capacity.count_max_slots(ONE_CPU))

    def get_gpu_share(self) -> float:
        return self.trial_request.get("GPU", 0)

    @cached_property
    def trial_request(self) -> ResourceRequest:
        """The resources for a job that can use a GPU.

        A GPU is requested only after torch has run on one, which may wait for an autoscaler.

        Raises:
            UnusableGpuError: If torch cannot use the GPU and `gpus` is set above 0.
        """
        self.session.start()
        request = self.session.monitor.capacity.select_trial_request(self.session.settings.gpus)
        if "GPU" not in request:
            return request
        try:
            self._run_requests("Check the GPU", [(RemoteCall(bool), request)], None)
        except UnusableGpuError as error:
            if self.session.settings.gpus:
                raise
            logger.warning("Training on CPUs: %s", error)
            return ONE_CPU
        return request

    def select_request(self, uses_gpu: bool) -> ResourceRequest:
        """Return the resources to request for a job."""
        return self.trial_request if uses_gpu else ONE_CPU

    def run_calls[S](self, label: str, calls: Sequence[RemoteCall[S, Any]], shared: S) -> None:
        if not calls:
            return
        self.session.start()
        requests = [(call, self.select_request(call.uses_gpu)) for call in calls]
        self._run_requests(label, requests, shared)

    def _run_requests[S](
        self, label: str, requests: Sequence[tuple[RemoteCall[S, Any], ResourceRequest]], shared: S
    ) -> None:
        import ray

        shared_reference, cache_key = self._put_shared(shared)
        pending = {}
        for call, request in requests:
            job = call.job
            if "GPU" in request:
                job = partial(_run_after_check, self.check_gpu, job)
            resources = {"num_cpus": request["CPU"], "num_gpus": request.get("GPU")}
            options = resources | self.session.task_options
            pending[submit_task(job, shared_reference, cache_key, **options)] = call, request
        with (
            translate_worker_errors(),
            self.callbacks.track_stage(label, len(requests)) as progress,
        ):
            try:
                while pending:
                    gpu_requests = (request for _, request in pending.values() if "GPU" in request)
                    self.session.monitor.check_node_timeout(next(gpu_requests, ONE_CPU))
                    finished, _ = ray.wait(list(pending), timeout=MONITOR_INTERVAL_SECONDS)
                    for reference in finished:
                        call, _ = pending.pop(reference)
                        call.on_result(ray.get(reference))
                        progress.add_steps()
            finally:
                for reference in pending:
                    ray.cancel(reference, force=True)

    def _put_shared(self, shared: object) -> tuple[Any, str | None]:
        """Return an object reference to `shared`, and the `cache_key` for `submit_task`.

        Consecutive stages with the same `shared` get the same key. The caller's Ray gets none: its
        workers outlive the session, and would keep the object in its object store.
        """
        import ray

        if self.session.uses_existing_ray:
            return ray.put(shared), None
        if self._last_shared is None or self._last_shared[0] is not shared:
            self._last_shared = shared, ray.put(shared)
        _, reference = self._last_shared
        return reference, reference.hex()

    def map_jobs[T](self, jobs: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Run the jobs as one Ray Data execution."""
        if not jobs:
            return
        self.session.start()
        import ray.data

        def run_job(row: dict[str, Any]) -> dict[str, Any]:
            return row | {"result": pickle.dumps(jobs[row["item"]]())}

        indices = ray.data.from_items(list(range(len(jobs))))
        options = {"num_cpus": 1, "max_retries": MAX_RETRIES, **self.session.task_options}
        with ignore_remote_args_warning():
            results = indices.map(run_job, **options)
        for row in self._stream_rows(results):
            yield row["item"], pickle.loads(row["result"])

    def map_inference_jobs(self, jobs: Sequence[Callable[[], object]]) -> Iterator[int]:
        """Run the jobs on a pool of Ray Data actors."""
        if not jobs:
            return
        pool_size = min(len(jobs), self.count_slots(uses_gpu=True))
        import ray.data

        request = self.trial_request
        rows = [{"index": index, "job": cloudpickle.dumps(job)} for index, job in enumerate(jobs)]
        with ignore_remote_args_warning():
            results = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
                _JobRunner,
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, initial_size=pool_size, max_size=pool_size
                ),
                num_cpus=request["CPU"],
                num_gpus=request.get("GPU"),
                max_restarts=MAX_RETRIES,
                max_task_retries=MAX_RETRIES,
                **self.session.task_options,
            )
        for row in self._stream_rows(results):
            yield row["index"]

    def scatter_shards[S](self, shards: Sequence[S]) -> ShardMapper[S]:
        self.session.start()
        import ray

        references = [ray.put(shard) for shard in shards]

        def map_shards(job: Callable[[S], Any]) -> list[Any]:
            jobs = [partial(_run_on_reference, job, reference) for reference in references]
            results = dict(self.map_jobs(jobs))
            return [results[index] for index in range(len(jobs))]

        return map_shards

    def run_pipeline(self, pipeline: FilePipeline) -> Iterator[dict[str, Any]]:
        self.session.start()
        import ray.data

        def read_files(batch: pa.Table) -> Iterator[pa.Table]:
            for key in batch["item"].to_pylist():
                for chunk in pipeline.read_chunks(key):
                    yield pa.table({"key": [key], "chunk": [chunk]})

        def process_chunks(batch: pa.Table) -> pa.Table:
            return pa.concat_tables(
                pipeline.process_chunk(row["key"], row["chunk"]) for row in batch.to_pylist()
            )

        options: dict[str, Any] = {
            "batch_size": None,
            "batch_format": "pyarrow",
            "max_retries": MAX_RETRIES,
            **self.session.task_options,
        }
        # Readers request no CPU, so that Ray Data doesn't fuse the two steps, which would leave
        # each file to a single process.
        readers = ray.data.TaskPoolStrategy(size=pipeline.reader_count)
        keys = ray.data.from_items(list(pipeline.keys))
        with ignore_remote_args_warning():
            chunks = keys.map_batches(read_files, num_cpus=0, compute=readers, **options)
            results = chunks.map_batches(process_chunks, **options)
        return self._stream_rows(results)

    def run_trials(
        self, source: TrialSource, task: Task, settings: Settings, trial_count: int, uses_gpu: bool
    ) -> None:
        self.session.start()
        from backdrop.runtime.tuner import run_tuner

        request = self.select_request(uses_gpu)
        gpu_check = self.check_gpu if "GPU" in request else None
        with self.session.configure_tune():
            run_tuner(source, task, settings, trial_count, request, self.session.monitor, gpu_check)

    def _stream_rows(self, dataset: Any) -> Iterator[dict[str, Any]]:
        """Execute a Ray dataset, and yield its rows as they are produced."""
        # Ray Data cannot scale a cluster up from zero CPUs, but a pending task can.
        if not self.session.monitor.capacity.can_schedule(ONE_CPU):
            _pending_task = submit_task(bool, None, num_cpus=1, **self.session.task_options)
        with translate_worker_errors(), self.session.monitor.enforce_node_timeout(ONE_CPU):
            for batch in dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                yield from batch.to_pylist()


class _JobRunner:
    """Runs a row's pickled job. Ray Data uses actors only for a class."""

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        pickle.loads(row["job"])()
        return {"index": row["index"]}


def _run_after_check[S](check: Callable[[], None], job: Callable[[S], Any], shared: S) -> Any:
    check()
    return job(shared)


def _run_on_reference[S](job: Callable[[S], Any], reference: Any) -> Any:
    import ray

    return job(ray.get(reference))
