"""An executor on a Dask cluster whose workers each hold a session."""

import pickle
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from typing import Any

from fixtensor.fixedpoint.errors import FileError, UnsupportedError
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.runtime.batching.executors import receive, session_key
from fixtensor.runtime.batching.runnable import Runnable

try:
    import distributed
except ImportError as error:
    raise UnsupportedError("a cluster needs Dask; install fixtensor[cluster]") from error


class _SessionPlugin(distributed.WorkerPlugin):
    """The scheduler sends this once to each worker, also to one that joins or restarts later."""

    def __init__(self, session: Runnable) -> None:
        self.name = session_key(session)
        self._pickled, self._limits = pickle.dumps(session), current_limits()

    def setup(self, worker: Any) -> None:
        self._session = receive(self.name, self._pickled, self._limits)


@contextmanager
def cluster_executor(address: str, session: Runnable) -> Iterator[Executor]:
    connect: Any = distributed.Client
    try:
        client = connect(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        plugin = _SessionPlugin(session)
        try:
            client.register_plugin(plugin)
        except ImportError as error:
            raise UnsupportedError(f"install fixtensor on the whole cluster: {error}") from error
        try:
            executor = client.get_executor(pure=False)
            executor._max_workers = sum(client.nthreads().values())
            yield executor
        except distributed.KilledWorker as error:
            raise FileError("a batch keeps killing its worker; lower --batch-size") from error
        except CancelledError as error:
            raise FileError(f"the scheduler at {address} dropped the work; run again") from error
        finally:
            with suppress(OSError):
                client.unregister_worker_plugin(plugin.name)
