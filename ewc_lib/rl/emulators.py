"""Stepping many environments at once, in this process or shared out over several."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_helpers: dict[Any, Any] = {}  # other processes, by our end of the pipe to each


class Move(NamedTuple):
    """For environment number `place`: a reset if there is a `seed`, and otherwise the `action`."""

    place: int
    action: int
    seed: int | None = None


class Spread(Sequence[Any]):
    """`count` environments that take their moves in several processes, with the same results.

    Threads would not do, because the emulator holds Python's lock. The other processes are spawned
    on first use, so a script needs an ``if __name__ == "__main__"`` guard. Indexing gives this
    process's own copy of an environment, which may not be the one that is playing.

    Args:
        make: Gives the environment in a place. It must pickle, and must remember what it made, so
            that a process always gets the same object for the same place.
    """

    def __init__(self, make: Callable[[int], Any], count: int, processes: int) -> None:
        self._make, self._count = make, count
        # A daemon, as a Dask worker is, may not have children.
        self._processes = 1 if multiprocessing.current_process().daemon else min(processes, count)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        places = range(self._count)[place]
        return self._make(places) if isinstance(places, int) else [*map(self._make, places)]

    def take(self, moves: Sequence[Move]) -> list[Any]:
        """What each move's `reset` or `step` returned."""
        count = self._processes
        ours, *shares = ([move for move in moves if move.place % count == k] for k in range(count))
        try:
            while len(_helpers) < len(shares):
                _start_helper()
            for pipe, share in zip(_helpers, shares, strict=False):
                if share:
                    pipe.send((self._make, share))
            results = [iter(_take(self._make, ours))]
            for pipe, share in zip(_helpers, shares, strict=False):
                if isinstance(reply := pipe.recv() if share else [], Exception):
                    raise reply
                results.append(iter(reply))
        except BaseException as error:
            stop_helpers()  # or their unread replies would answer the next moves
            if isinstance(error, EOFError | ConnectionError):
                raise RuntimeError("A process that was running the games has died.") from error
            raise
        return [next(results[move.place % count]) for move in moves]


def take(environments: Sequence[Any], moves: Sequence[Move]) -> list[Any]:
    """What each move's `reset` or `step` returned."""
    if isinstance(environments, Spread):
        return environments.take(moves)
    return _take(environments.__getitem__, moves)


def stop_helpers() -> None:
    """End the other processes of every `Spread`, and with them the episodes that they hold."""
    while _helpers:
        pipe, process = _helpers.popitem()
        process.kill()
        process.join()
        pipe.close()


def _take(at: Callable[[int], Any], moves: Sequence[Move]) -> list[Any]:
    return [at(i).step(action) if s is None else at(i).reset(seed=s) for i, action, s in moves]


def _start_helper() -> None:
    context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
    _helpers[ours] = process


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the process that started us
    with suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            try:
                reply: Any = _take(*request)
            except Exception as error:
                reply = error
            pipe.send(reply)
