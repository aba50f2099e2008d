"""Everything that defines an agent. The defaults are Kirkpatrick et al.'s Table S2."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_type_hints

Method = Literal["none", "diagonal", "full", "combined", "kronecker", "frozen"]
_MAY_BE_ZERO = {
    "overlap", "final_epsilon", "discount", "priority", "shift", "strength", "full_strength",
    "damping", "protect_after",
}  # fmt: skip


def _added(default: Any) -> Any:
    """A setting that some stored trials lack. At its default it is no part of a trial's name."""
    return field(default=default, metadata={"added": True})


@dataclass(frozen=True)
class Recipe:
    """An agent's settings. A step is one action in one environment, and each task counts its own.

    Attributes:
        filters: For each convolution, its number of filters; likewise `kernels` and `strides`.
        padded: Whether convolutions pad their input with zeros, by (kernel − stride) / 2.
        pooled: Whether each filter of the last convolution passes on only its highest output.
        active: The share of each convolution's filters that a task uses. Its gains for the others
            are zero, and stay so.
        overlap: The share of those that it has in common with the task before it.
        hidden: The width of the fully connected layer.
        history: How many frames make a state.
        centred: Whether to subtract the task's median frame from the input.
        normalised: Whether to standardise the fully connected layer's sums (LayerNorm).
        duelling: Whether Q is a state's value plus each action's advantage.
        environments: How many copies of the game run side by side.
        shared: Whether all tasks have one replay buffer and one set of gains and biases.
        memory: The frames in each task's replay buffer.
        min_history: The steps before learning starts. Until then all actions are random.
        exploration: The further steps over which ε falls from 1 to `final_epsilon`.
        life_ends: Whether losing a life ends the return, as the end of the game does.
        lookahead: How many real rewards a target adds up before it trusts the network.
        priority: A transition is replayed in proportion to its last error raised to this power.
        shift: The most pixels by which the pictures of a minibatch are moved, at random, in each
            direction. It keeps the network from learning single frames by heart.
        period: The steps from one minibatch to the next.
        target_period: The steps from one copy of the target network to the next.
        own_rate: The learning rate of a task's gains and biases, as a multiple of `rate`.
        max_rate: The most by which RMSprop multiplies a minibatch's summed gradient.
        max_norm: The length to which that gradient is cut, if any.
        anneal: The steps over which the learning rate falls to a tenth, if any.
        anneals: If given, an `anneal` for each task in turn. The last also serves any further ones.
        bfloat16: Whether the layers below the head learn and act in bfloat16, where the hardware
            has instructions for it. The weights, the Fisher and the tests stay in float32.
        method: How earlier tasks are protected: by nothing, by EWC with that curvature, or by
            freezing every shared weight.
        strength: λ, against the mean loss. For `"combined"`, that of the diagonal part.
        full_strength: λ for the full part of `"combined"`.
        damping: What `"kronecker"` adds to the diagonal of each layer's input factor.
        likelihood: `"gaussian"` protects the Q-values, and `"categorical"` their softmax.
        fisher_states: How many states are drawn from the replay buffer for a task's Fisher.
        protect_after: The steps that a task must have had before it is protected.
    """

    filters: tuple[int, ...] = (32, 64, 128)
    kernels: tuple[int, ...] = (8, 4, 3)
    strides: tuple[int, ...] = (4, 2, 1)
    padded: bool = False
    pooled: bool = False
    active: float = _added(1.0)
    overlap: float = _added(0.5)
    hidden: int = 1024
    history: int = 4
    centred: bool = False
    normalised: bool = False
    duelling: bool = False

    environments: int = 1
    shared: bool = False
    memory: int = 500_000
    min_history: int = 50_000
    exploration: int = 1_000_000
    final_epsilon: float = 0.01
    life_ends: bool = False

    discount: float = 0.99
    lookahead: int = 1
    priority: float = 0.0
    shift: int = _added(0)
    batch: int = 32
    period: int = 4
    target_period: int = 7_500
    optimiser: Literal["rmsprop", "adam", "soap"] = "rmsprop"
    rate: float = 2.5e-4
    own_rate: float = _added(1.0)
    max_rate: float = 2.5e-3
    max_norm: float | None = 50.0
    anneal: int | None = None
    anneals: tuple[int, ...] = _added(())
    bfloat16: bool = _added(False)

    method: Method = "diagonal"
    strength: float = 400.0
    full_strength: float = 400.0
    damping: float = _added(1e-3)
    likelihood: Literal["gaussian", "categorical"] = "gaussian"
    fisher_states: int = 3_200
    protect_after: int = 5_000_000

    def __post_init__(self) -> None:
        kinds = get_type_hints(Recipe)
        for name in ("optimiser", "method", "likelihood"):
            if getattr(self, name) not in (choices := get_args(kinds[name])):
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        for name in kinds:
            value = getattr(self, name)
            for x in value if isinstance(value, tuple) else (value,):
                if type(x) in (int, float) and not (x > 0 or (x == 0 and name in _MAY_BE_ZERO)):
                    raise ValueError(f"{name} must be positive, not {value}.")
        if max(self.final_epsilon, self.discount, self.active, self.overlap) > 1:
            raise ValueError("final_epsilon, discount, active and overlap must be at most 1.")
        if not len(self.filters) == len(self.kernels) == len(self.strides):
            raise ValueError("filters, kernels and strides must be equally long.")
        if min(self.memory, self.min_history) < (least := 2 * self.environments * self.history):
            raise ValueError(f"memory and min_history must be at least {least} for these states.")
