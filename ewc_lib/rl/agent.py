"""Double Q-learning over many tasks, with a replay buffer and an exploration timer for each."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import huber_loss
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from ewc_lib.rl.network import QNetwork
from ewc_lib.rl.protection import Protection
from ewc_lib.rl.recipe import Recipe
from ewc_lib.rl.replay import Arrival, Minibatch, Replay
from ewc_lib.rl.rmsprop import FusedRMSprop
from ewc_lib.rl.soap import Soap
from ewc_lib.rl.twin import Twin, has_bfloat16, in_use

Values = Callable[[Tensor], Tensor]


@torch.no_grad()
def double_q_targets(online: Values, target: Values, batch: Minibatch) -> Tensor:
    """r + γ Q_target(s′, argmaxₐ Q_online(s′, a)): one network chooses, and the other values."""
    best = online(batch.next_states).argmax(1, keepdim=True)
    return batch.returns + batch.discounts * target(batch.next_states).gather(1, best)[:, 0]


@torch.no_grad()
def epsilon_greedy(
    network: QNetwork, states: NDArray[np.uint8], epsilon: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """For each state a random action with probability ε, and otherwise the best."""
    values = network(torch.from_numpy(states).to(network.head.weight.device))
    random = rng.integers(values.shape[1], size=len(states))
    return np.where(rng.random(len(states)) < epsilon, random, values.argmax(1).cpu().numpy())


class Agent:
    """Call `switch` when the task changes, then `act` and `observe` in turn.

    Args:
        shape: One frame's (height, width, colours).

    Attributes:
        steps: For each task, how many steps it has had.
        records: For each task that has been left, the network then and states from its replay.
        follows: Whether the next arrival follows the last. Clear it if you hold one back.
    """

    def __init__(
        self, shape: Sequence[int], actions: int, recipe: Recipe, seed: int = 0, device: str = "cpu"
    ) -> None:
        self.shape, self.recipe, self.device = shape, recipe, device
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.network = QNetwork(shape, actions, recipe).to(device)
        self.rng = np.random.default_rng(seed)
        self.task: int | None = None
        self.steps: dict[int, int] = {}
        self.replays: dict[int, Replay] = {}
        self.records: dict[int, dict[str, Any]] = {}
        self._protections: dict[int, Protection] = {}
        self.follows = False

    def switch(self, task: int | None) -> None:
        """Leave the present task, if there is one, and take up another, or none."""
        if task == self.task:
            return
        left = self.task
        if left is not None and self.steps[left] >= self.recipe.min_history:
            states = (
                self.replays[self.network.task].sample(self.recipe.fisher_states, self.rng).states
            )
            self.records[left] = {"weights": deepcopy(self.network.state_dict()), "states": states}
            self._protections.pop(left, None)
        self._enter(task)

    def epsilon(self) -> float:
        """The chance of a random action, by the present task's own timer."""
        recipe = self.recipe
        done = (self.steps[self._playing()] - recipe.min_history) / recipe.exploration
        return float(np.interp(done, (0, 1), (1, recipe.final_epsilon)))

    def act(self, states: NDArray[np.uint8]) -> NDArray[np.int64]:
        """An action for each environment."""
        return epsilon_greedy(self._online, states, self.epsilon(), self.rng)

    def observe(self, arrival: Arrival) -> None:
        """Remember a step of every environment, and learn as often as is due."""
        recipe, task = self.recipe, self._playing()
        replay = self.replays[self.network.task]
        replay.add(arrival, self.follows)
        self.follows = True
        before = self.steps[task]
        now = self.steps[task] = before + recipe.environments
        if now < recipe.min_history:
            return
        if before < recipe.min_history and recipe.centred and task == self.network.task:
            background = np.tile(replay.median(), recipe.history)
            self.network.own().background.copy_(torch.from_numpy(background))
        if before < recipe.min_history or now % recipe.target_period < recipe.environments:
            self.target.load_state_dict(self._online.state_dict())
        for _ in range(now // recipe.period - before // recipe.period):
            replay.note(self.learn(replay.sample(recipe.batch, self.rng, recipe.priority)))

    def learn(self, batch: Minibatch) -> NDArray[np.float32]:
        """Take a step down the task's loss and the others' penalties. Return the errors' sizes."""
        recipe, online = self.recipe, self._online
        batch = Minibatch(*(torch.from_numpy(part).to(self.device) for part in batch))
        batch = batch._replace(next_states=self._shifted(batch.next_states))
        targets = double_q_targets(online.values, self.target.values, batch)
        values = online.values(self._shifted(batch.states)).gather(1, batch.actions[:, None])[:, 0]
        losses = huber_loss(values, targets, reduction="none")  # clips each error's pull to ±1
        slopes = torch.autograd.grad((losses * batch.weights).mean(), self._copies)
        for weight, slope in zip(self._weights, slopes, strict=True):
            if weight.grad is None or slope.dtype == weight.dtype:
                weight.grad = slope.to(weight.dtype).contiguous().view_as(weight)
            else:  # into the old memory, which spares a large network its page faults
                weight.grad.copy_(slope.view_as(weight))
        if recipe.max_norm:
            length = get_total_norm([weight.grad for weight in self._weights])  # type: ignore[misc]
            if length > (most := recipe.max_norm / recipe.batch):
                clip_grads_with_norm_(self._weights, most, length)
        if self._active:
            self._add_penalties()
        task = self._playing()
        span = recipe.anneals[: task + 1][-1] if recipe.anneals else recipe.anneal
        done = self.steps[task] / span if span else 0
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * max(0.1, 1 - 0.9 * done)
            optimiser.step()
        for weight, copy in zip(self._weights, self._copies, strict=True):
            if copy.data_ptr() != weight.data_ptr():
                copy.detach().view_as(weight).copy_(weight)
        return (values.detach() - targets).abs().cpu().numpy()

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on exactly. It shares memory with the agent."""
        state = {
            "task": self.task,
            "steps": self.steps,
            "records": self.records,
            "weights": self.network.state_dict(),
            "rng": self.rng.bit_generator.state,
            "replays": {task: replay.state_dict() for task, replay in self.replays.items()},
        }
        if self.task is None:
            return state
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        target = self.target.state_dict()
        return state | {"target": target, "optimisers": optimisers, "follows": self.follows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Return to a `state_dict()`. The penalties are measured again from the records."""
        self.steps, self.records = dict(state["steps"]), dict(state["records"])
        self._select(max(self.steps, default=0))
        self.network.load_state_dict(state["weights"])
        self.rng.bit_generator.state = state["rng"]
        self.replays = {task: Replay(self.shape, self.recipe) for task in state["replays"]}
        for task, replay in self.replays.items():
            replay.load_state_dict(state["replays"][task])
        self._protections = {}
        self._enter(state["task"])
        if self.task is not None:
            self.follows = state["follows"]
            self.target.load_state_dict(state["target"])
            for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)

    def _shifted(self, states: Tensor) -> Tensor:
        pixels, most = self._online.pixels(states), self.recipe.shift
        if not most:
            return pixels
        return pixels.roll(self.rng.integers(-most, most + 1, 2).tolist(), (1, 2))

    def _playing(self) -> int:
        if self.task is None:
            raise RuntimeError("The agent has no task: call `switch` first.")
        return self.task

    def _select(self, task: int) -> None:
        self.network.select(0 if self.recipe.shared else task)

    def _enter(self, task: int | None) -> None:
        self.task, self.follows = task, False
        if task is None:
            return
        recipe, network = self.recipe, self.network
        others = [c for c in self.records if c != task and self.steps[c] >= recipe.protect_after]
        penalised = [] if recipe.method in ("none", "frozen") else others
        self._active = [self._protection(other) for other in penalised]
        self._select(task)
        self.steps.setdefault(task, 0)
        if network.task not in self.replays:
            self.replays[network.task] = Replay(self.shape, recipe)
        narrow = recipe.bfloat16 and has_bfloat16(torch.device(self.device))
        dtype = torch.bfloat16 if narrow else torch.float32
        self._online = Twin(network, dtype) if narrow or recipe.active < 1 else network
        self.target = deepcopy(self._online)
        # Gradients are taken of the online network's copies, and steps are taken by the originals.
        shared = in_use(network, list(network.shared().values()))
        copies, own = list(self._online.shared().values()), list(network.own().parameters())
        if others and recipe.method == "frozen":
            shared = copies = []  # type: ignore[assignment]
        self._weights, self._copies = [*shared, *own], [*copies, *own]
        self.optimisers = _optimisers(shared, own, recipe, dtype)

    def _add_penalties(self) -> None:
        shared = list(self.network.shared().values())
        for weight in shared:
            weight.grad = torch.zeros_like(weight)
        for protection in self._active:
            protection.add_gradient(self.rng)
        pulls = in_use(self.network, [cast(Tensor, weight.grad) for weight in shared])
        for part, pull in zip(self._weights, pulls, strict=False):
            cast(Tensor, part.grad).add_(pull)

    def _protection(self, task: int) -> Protection:
        if task not in self._protections:
            record, now = self.records[task], deepcopy(self.network.state_dict())
            self._select(task)
            self.network.load_state_dict(now | record["weights"])
            states = torch.from_numpy(record["states"]).to(self.device)
            self._protections[task] = Protection(self.network, states)
            self.network.load_state_dict(now)
        return self._protections[task]


def _optimisers(
    shared: Sequence[Tensor], own: Sequence[Tensor], recipe: Recipe, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    def make(weights: Sequence[Tensor], rate: float) -> torch.optim.Optimizer:
        fused = all(weight.is_contiguous() for weight in weights)  # as those kernels assume
        if recipe.optimiser == "rmsprop":
            # It divides by √v + eps, so eps caps its rate. Our gradient is a mean, and not a sum.
            eps = recipe.rate / recipe.max_rate / recipe.batch
            return (FusedRMSprop if fused else torch.optim.RMSprop)(
                weights, rate, alpha=0.95, eps=eps
            )
        if recipe.optimiser == "soap" and weights is shared:
            return Soap(weights, rate, dtype)
        return torch.optim.Adam(weights, rate, fused=fused)

    if recipe.optimiser != "soap" and recipe.own_rate == 1:
        return [make([*shared, *own], recipe.rate)]
    parts = (shared, recipe.rate), (own, recipe.own_rate * recipe.rate)
    return [make(weights, rate) for weights, rate in parts if weights]
