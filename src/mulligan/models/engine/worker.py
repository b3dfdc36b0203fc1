"""The thread that runs the model, so that no event loop waits for it and any event loop can use it."""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from torch import nn

from mulligan.core.errors import ModelError
from mulligan.models.engine.job import Job, Runner
from mulligan.models.engine.sampling import sample

_OMP_PAUSE_SOFT = 1
_IDLE_SECONDS = 0.5  # then the thread ends, since a second pool of OpenMP threads slows a trainer even while it sleeps


class Worker:
    def __init__(self, model: nn.Module, new_runner: Callable[[], Runner], max_batch: int) -> None:
        self._model, self._new_runner, self._max_batch = model, new_runner, max_batch
        self._modules = list(model.modules())  # too slow to walk for each pass
        self.weights_version = 0
        self._runner = new_runner()
        self._jobs: list[Job] = []
        self._inbox: SimpleQueue[Job] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._lifecycle = threading.Condition()  # guards the two attributes above, and signals arrivals
        self._stepping = threading.Lock()  # guards the runner, the jobs and the version
        self._turnstile = threading.Lock()  # locks are not fair, and the thread would take `_stepping` straight back

    def submit(self, job: Job) -> None:
        with self._lifecycle:
            if self._closed:
                raise ModelError("The engine is closed.")
            self._inbox.put(job)
            self._lifecycle.notify()
            if self._thread is None:
                _release_openmp_threads()
                self._thread = threading.Thread(target=self._run, name="mulligan-engine", daemon=True)
                self._thread.start()

    def weights_changed(self) -> None:
        with self._turnstile, self._stepping:
            self.weights_version += 1
            self._modules = list(self._model.modules())
            self._runner = self._new_runner()
            for job in self._jobs:
                job.restart()

    def close(self) -> None:
        with self._lifecycle:
            self._closed, thread = True, self._thread
            self._lifecycle.notify()
        if thread is threading.current_thread():  # the garbage collector can call this from any thread
            return
        if thread is not None:
            thread.join()
        self._runner = self._new_runner()  # frees the cache

    def _run(self) -> None:
        while self._has_work():
            with self._turnstile:
                self._stepping.acquire()
            try:
                while not self._inbox.empty():
                    self._jobs.append(self._inbox.get())
                self._step()
            except BaseException as error:
                self._fail_all(error)
            finally:
                self._stepping.release()

    def _has_work(self) -> bool:
        """Waits a little for some. Without any, the next job must start a new thread."""
        with self._lifecycle:
            self._lifecycle.wait_for(lambda: self._jobs or not self._inbox.empty() or self._closed, _IDLE_SECONDS)
            if not self._jobs and self._inbox.empty():
                self._thread = None
            return self._thread is not None

    def _step(self) -> None:
        if self._closed:
            raise ModelError("The engine is closed.")
        if batch := [job for job in self._jobs if not job.cancelled][: self._max_batch]:
            with _evaluating(self._modules):
                sample(*self._runner.advance(batch))
        # Callers hear only now, when the model is as they left it.
        for job in [job for job in self._jobs if job.finished or job.cancelled]:
            self._runner.release(job)
            self._jobs.remove(job)
            job.outcome.set_result(job.trace(self.weights_version))

    def _fail_all(self, error: BaseException) -> None:
        self._runner = self._new_runner()  # a pass that crashed leaves slots half written
        while self._jobs:
            self._jobs.pop().outcome.set_exception(error)


def _release_openmp_threads() -> None:
    """End the calling thread's pool, which torch starts again when it needs it.

    With more threads than cores, idle ones included, GNU OpenMP sleeps between kernels. That is far slower.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_OMP_PAUSE_SOFT)


@contextmanager
def _evaluating(modules: list[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
