"""The diagonal of the Fisher information: the mean over examples of squared gradients."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ewc_lib.curvature.convolutions import Windows
from ewc_lib.curvature.cpu import add_product
from ewc_lib.curvature.gradients import Gradients, accumulate
from ewc_lib.curvature.layers import Use
from ewc_lib.curvature.likelihoods import Estimator
from ewc_lib.curvature.models import at_least_float32, trainable

TILE_NUMBERS = {"cpu": 2**20}  # per-example gradients formed at a time; 2**25 on other devices


def fisher_diagonal(
    model: nn.Module,
    data: Iterable[Any],
    likelihood: str = "categorical",
    estimator: str = "auto",
    *,
    samples: int = 1,
    seed: int = 0,
) -> dict[str, Tensor]:
    """The diagonal of F = mean over examples x of E_y[∇log p(y|x) ∇log p(y|x)ᵀ].

    Each example is treated as a batch of one, in eval mode, so the result does not depend on the
    batch sizes. Where an example has several predictions, such as one for each token, their
    log-likelihoods are summed: F is a sum over tokens and a mean over sequences. Padding (by
    `attention_mask`) and labels of -100 are left out. The model is left as it was found.

    Args:
        model: Any module that returns a tensor, a tuple that starts with one, or an object or dict
            with `logits`. Classes lie along the last dimension of (B, C) and (B, T, C), and along
            the second of (B, C, H, W), unless the shape of the labels says otherwise.
        data: An iterable of batches, read once; or one batch; or a `Dataset`. A batch is `x`,
            `(x, y)`, or a dict of keyword arguments with any targets under `"labels"`.
        likelihood: `"categorical"` or `"bernoulli"` for logits, or `"gaussian"` for means with
            unit variance.
        estimator: `"exact"` takes the expectation over y, at one backward pass for each output
            (less one for each softmax), and refuses more than 32,768 for an example. `"sampled"`
            draws y from the model, which is unbiased. `"auto"` is exact up to 1,024 passes and
            sampled beyond, as for a language model. `"empirical"` uses the data's targets, and is
            not the Fisher.
        samples: How many times y is drawn for each example, when sampling.
        seed: Seeds those draws. PyTorch's global generator is not used.

    Returns:
        A tensor for each trainable parameter, by name, with its shape and on its device, in
        float32 or, for a float64 model, in float64.

    Raises:
        ValueError: For a bad option, empty data, a result that is not finite, or a BatchNorm with
            no running statistics.

    Example:
        >>> model = nn.Linear(2, 1, bias=False)
        >>> x = torch.tensor([[1.0, 0.0], [3.0, 2.0]])
        >>> fisher_diagonal(model, [x], likelihood="gaussian")
        {'weight': tensor([[5., 2.]])}
    """
    how = Estimator(likelihood, estimator, samples, seed)
    return diagonal_of(model, data, trainable(model), how)


def diagonal_of(
    model: nn.Module, data: Iterable[Any], parameters: Mapping[str, Tensor], estimator: Estimator
) -> dict[str, Tensor]:
    """`fisher_diagonal`, for the chosen parameters only."""
    sums = SquaredGradients(parameters)
    examples = accumulate(model, data, parameters, estimator, sums)
    return {name: finite(name, sums.total(name).div_(examples)) for name in parameters}


def finite(name: str, values: Tensor) -> Tensor:
    """Return `values`, or raise a ValueError if it holds a NaN or an infinity."""
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise ValueError(
            f"the Fisher or the value of {name!r} is not finite: look for NaN or infinity in the "
            "data and the weights, or for overflow in half precision"
        )
    return values


class SquaredGradients:
    """The sum of each parameter's squared per-example gradients."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.parameters = parameters
        self.totals: dict[str, Tensor] = {}
        self._squares: dict[Use, Tensor] = {}

    def total(self, name: str) -> Tensor:
        """The sum so far, in the parameter's shape."""
        if name not in self.totals:
            p = self.parameters[name]
            self.totals[name] = p.new_zeros(p.shape, dtype=at_least_float32(p.dtype))
        return self.totals[name]

    def add(self, gradients: Gradients) -> None:
        """Take in one backward pass."""
        for name in dict.fromkeys([*gradients.uses, *gradients.rest]):
            uses = {use: gradients.outputs[use] for use in gradients.uses.get(name, [])}
            first, rest = next(iter(uses), None), gradients.rest.get(name)
            if first and _is_outer_product(first, gradients):
                # (g aᵀ)² = g² (a²)ᵀ, and a is the same in every pass, so only g² is summed here.
                if name == first.weight and first in self._squares:
                    self._squares[first].addcmul_(uses[first], uses[first])
                elif name == first.weight:
                    self._squares[first] = uses[first] * uses[first]
            elif first and name == first.weight:
                _add_weight(self.total(name), uses, rest)
            else:
                parts = [g.sum(1) for g in uses.values()]
                parts += (
                    [] if rest is None else [rest.to(self.total(name).dtype, copy=len(rest) > 1)]
                )
                _add_squares(self.total(name), sum(parts[1:], parts[0]))

    def flush(self) -> None:
        """Finish the outer products of this chunk."""
        for use, squares in self._squares.items():
            total = self.total(use.weight)
            total = total.T if use.kind == "transposed" else total.view(len(total), -1)
            for g2, a in zip(squares[:, 0].split(512), use.inputs[:, 0].split(512), strict=True):
                add_product(total, g2.T, a * a)
            if use.bias:
                self.total(use.bias).add_(squares.sum((0, 1)))
        self._squares.clear()


def _is_outer_product(use: Use, gradients: Gradients) -> bool:
    """Whether this use, at one position, is the whole gradient of its weight and its bias."""
    alone = all(len(gradients.uses[name]) == 1 and name not in gradients.rest for name in use.names)
    return alone and use.kind != "embedding" and gradients.outputs[use].shape[1] == 1


def _add_squares(total: Tensor, gradients: Tensor) -> None:
    """Add the squares of a stack of gradients. A stack of several is overwritten."""
    if len(gradients) == 1:
        total.addcmul_(gradients[0], gradients[0])
    else:
        total.add_(gradients.mul_(gradients).sum(0))


def _add_weight(total: Tensor, uses: dict[Use, Tensor], rest: Tensor | None) -> None:
    """Add the square of Σ_t g_t a_tᵀ + rest, formed in tiles that stay in the processor's cache."""
    first, *others = uses
    if (
        isinstance(first.seen, Windows)
        and first.seen.suits_groups()
        and not others
        and rest is None
    ):
        _add_squares(total, first.seen.gradients(uses[first]))
        return
    total = total.view(len(total), -1)
    lookups = {use: g for use, g in uses.items() if use.kind == "embedding"}
    if lookups:
        example, row, values = _embedding_rows(lookups, len(total))
        if len(lookups) == len(uses) and rest is None:
            total.index_add_(0, row, values.square_())
            return
    size = len(uses[first])
    pairs = [
        (use.inputs, g) if use.kind == "transposed" else (g, use.inputs)
        for use, g in uses.items()
        if use.kind != "embedding"
    ] or [(total.new_empty(size, 0, len(total)), total.new_empty(size, 0, total.shape[1]))]
    left, right = (
        pairs[0] if len(pairs) == 1 else (torch.cat(x, 1) for x in zip(*pairs, strict=True))
    )

    numbers = TILE_NUMBERS.get(total.device.type, 2**25)
    examples, rows = max(1, numbers // total.numel()), max(1, numbers // total.shape[1])
    for b in range(0, size, examples):
        for r in range(0, len(total), rows):
            g, a = left[b : b + examples, :, r : r + rows], right[b : b + examples]
            tile = g.mT @ a if a.shape[2] >= 32 else (a.mT @ g).mT  # short rows are slow
            if rest is not None:
                tile += rest[b : b + examples, r : r + rows].reshape(tile.shape)
            if lookups:
                inside = (example >= b) & (example < b + examples) & (row >= r) & (row < r + rows)
                tile[example[inside] - b, row[inside] - r] += values[inside]
            _add_squares(total[r : r + rows], tile)


def _embedding_rows(uses: dict[Use, Tensor], rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The non-zero rows of the per-example gradients: whose each is, which row, and its values."""
    indices = torch.cat([use.inputs for use in uses], 1)
    gradient = torch.cat(list(uses.values()), 1).flatten(0, 1)
    owners = torch.arange(len(indices), device=indices.device)[:, None]
    keys, slots = (owners * rows + indices).flatten().unique(return_inverse=True)
    values = gradient.new_zeros(len(keys), gradient.shape[1]).index_add_(0, slots, gradient)
    return keys // rows, keys % rows, values
