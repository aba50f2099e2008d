"""What every experiment with an agent does: train it resumably, and keep what it learned."""

import time
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ewc_lib.experiments import Trial
from ewc_lib.rl.emulators import stop_helpers

if TYPE_CHECKING:
    from ewc_lib.rl.training import Training

_SAVE_EVERY = 120.0  # seconds; a checkpoint holds the replay buffers, so it is large


def train(
    training: "Training", run: Trial, after_test: Callable[[dict[str, Any]], None] = lambda _: None
) -> None:
    """Train to the end of the schedule, from the trial's checkpoint if it has one."""
    try:
        if state := run.load():
            training.load_state_dict(state)
        saved = time.monotonic()
        for test in training:
            run.progress(training.progress())
            after_test(test)
            if time.monotonic() - saved >= _SAVE_EVERY and training.progress() < 1:
                run.save(training.state_dict())
                saved = time.monotonic()
    finally:
        stop_helpers()  # their CPU time is counted only once they have ended


def packed(state: Any) -> Any:
    """`state` with its arrays of pixels compressed."""
    import numpy as np

    if isinstance(state, np.ndarray) and state.dtype == np.uint8:
        data = np.frombuffer(zlib.compress(state.tobytes()), np.uint8)
        return {"deflated": data, "shape": state.shape}
    return {k: packed(v) for k, v in state.items()} if isinstance(state, dict) else state


def unpacked(state: Any) -> Any:
    """The inverse of `packed`."""
    import numpy as np

    if isinstance(state, dict) and "deflated" in state:
        data = bytearray(zlib.decompress(state["deflated"].tobytes()))
        return np.frombuffer(data, np.uint8).reshape(state["shape"])
    return {k: unpacked(v) for k, v in state.items()} if isinstance(state, dict) else state
