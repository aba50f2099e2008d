"""One trial, as it runs in a worker.

A worker writes no file. It sends messages to the runner, which keeps the folder, so a worker can
be on another machine and can die at any moment.
"""

import os
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ewc_lib.experiments import checkpoint, provenance
from ewc_lib.experiments.storage import digest, plain

Stage = Literal["search", "final"]
Kind = Literal["progress", "checkpoint", "kept", "done", "failed"]
Send = Callable[[Kind, Any], None]


@dataclass(frozen=True)
class Job:
    """All that a worker needs to run a trial."""

    trial: Callable[[Any, "Trial"], Mapping[str, Any]]
    settings: Any
    seed: int
    stage: Stage
    device: str = "cpu"
    threads: int = 1
    code: str = ""

    @cached_property
    def key(self) -> str:
        """The name under which the trial is kept. Any other setting or data gives another."""
        settings = {name: _identity(value) for name, value in asdict(self.settings).items()}
        for field in fields(self.settings):  # a new setting must not orphan the trials before it
            if field.metadata.get("added") and getattr(self.settings, field.name) == field.default:
                del settings[field.name]
        unique = digest([plain(settings), self.device.partition(":")[0]])
        return f"{self.stage}-{unique[:16]}-seed{self.seed}"

    def kept_file(self, checksum: str) -> str:
        """A kept file is named by its contents, so no result can read another run's by mistake."""
        return f"{self.key}.{checksum[:16]}.safetensors"


def _identity(value: Any) -> Any:
    if isinstance(value, Path):
        return provenance.data_digest(value)
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    if isinstance(value, float):  # 10.0 is the same setting as 10, and infinity is not None
        return int(value) if value.is_integer() else repr(float(value))
    return value


def _cpu_time() -> float:
    """That of this process, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Trial:
    """What a trial function is given besides its settings.

    ``searching`` is true in the search stage, which must score on validation data.
    ``threads`` is the number of cores that the trial may use.
    ``Trial(seed)`` stands alone, for calling a trial function from a notebook: it keeps nothing.
    """

    def __init__(
        self,
        seed: int,
        device: str = "cpu",
        searching: bool = False,
        *,
        resume: bytes = b"",
        send: Send | None = None,
        code: str = "",
        threads: int = 1,
    ) -> None:
        self.seed, self.device, self.searching, self.threads = seed, device, searching, threads
        self._resume, self._send, self._code = resume, send, code
        self._wall, self._cpu = time.perf_counter(), _cpu_time()
        self._kept: dict[str, str] = {}  # the checksum of the file under each name

    def progress(self, fraction: float) -> None:
        """Report how much of the trial is done, from 0 to 1."""
        if self._send:
            self._send("progress", float(fraction))

    def save(self, state: Any) -> None:
        """Checkpoint ``state``, together with torch's global random state."""
        import torch

        if self._send:
            random = [torch.get_rng_state()]
            if self.device != "cpu":
                random.append(torch.cuda.get_rng_state(self.device))
            about = {"code": self._code, "kept": self._kept, **self.times()}
            self._send("checkpoint", checkpoint.encode((state, random), about))

    def keep(self, name: str, state: Any) -> None:
        """Store ``state``, anything that `save` takes, for ``result.kept(method, seed, name)``.

        A second call with the same name replaces the first. A search keeps nothing.
        """
        if not isinstance(name, str):
            raise TypeError(f"The name of a kept state is a str, not a {type(name).__name__}.")
        if self._send and not self.searching:
            blob = checkpoint.encode(state, {})
            self._send("kept", blob)
            self._kept[name] = checkpoint.checksum(blob)

    def load(self) -> Any:
        """The state that an interrupted attempt saved last, or None.

        This also restores torch's global random state, so call it after building the model.
        """
        import torch

        if not self._resume:
            return None
        (state, random), about = checkpoint.decode(self._resume)
        self._resume = b""
        self._kept.update(about.get("kept", {}))
        torch.set_rng_state(random[0])
        if self.device != "cpu":
            torch.cuda.set_rng_state(random[1], self.device)
        self._wall = time.perf_counter() - about["seconds"]
        self._cpu = _cpu_time() - about["cpu_seconds"]
        return state

    def times(self) -> dict[str, float]:
        """Wall and CPU seconds so far, counting those before the checkpoint it resumed from."""
        return {
            "seconds": round(time.perf_counter() - self._wall, 3),
            "cpu_seconds": round(_cpu_time() - self._cpu, 3),
        }


def check_device(device: str) -> None:
    """Refuse a CUDA device that this machine does not have."""
    if device != "cpu":
        import torch

        count = torch.cuda.device_count()
        if int(device.partition(":")[2] or 0) >= count:
            raise RuntimeError(
                f"The device {device} was asked for, but PyTorch {torch.__version__} finds "
                f"{count} CUDA devices. Leave out --device to use the CPU."
            )


def execute(job: Job, resume: bytes, send: Send) -> tuple[Kind, Any]:
    """Run ``job`` in this process, which it takes over: it sets torch's threads and seed."""
    try:
        import torch

        check_device(job.device)
        if job.device != "cpu":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_num_threads(job.threads)
        torch.manual_seed(job.seed)
        searching = job.stage == "search"
        about = job.seed, job.device, searching
        run = Trial(*about, resume=resume, send=send, code=job.code, threads=job.threads)
        del resume  # so that `run.load` frees it
        values = plain(dict(job.trial(job.settings, run)))
        if searching and not isinstance(values.get("validation", ""), int | float | None):
            raise ValueError('A trial in a search must return a number called "validation".')
        kept = {name: job.kept_file(checksum) for name, checksum in run._kept.items()}
        record = {"values": values, **run.times(), **provenance.machine(job.device)}
        return "done", {**record, "kept": kept} if kept else record
    except Exception as error:
        return "failed", (f"{type(error).__name__}: {error}", traceback.format_exc())
