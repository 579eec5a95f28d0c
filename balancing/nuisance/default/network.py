"""A multilayer perceptron that predicts every action's reward, and the logged action.

The hidden layers are shared, so each action learns from all rows. scikit-learn's networks need
every output on every row, which a log does not have. The folds' networks are trained together,
as stacks of matrices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers
from balancing._formulas import apply_softmax
from balancing.data.encoded_block import take_rows
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.terms.regression import subsample_indices
from balancing.nuisance.default.terms.thresholds import Thresholds
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

FORWARD_ROWS = 1_024  # keeps the hidden layers in the cache


class Activations(NamedTuple):
    phases: Floats
    cosines: Floats  # these fit quadratic and interaction terms in fewer iterations than ReLU
    rectified: Floats
    outputs: Floats  # a reward shared by all actions, each action's deviation, then the logits


def run_forward(layers: list[Floats], inputs: Floats) -> Activations:
    phases = inputs @ layers[0]
    phases += layers[1]
    cosines = np.cos(phases)
    rectified = cosines @ layers[2]
    rectified += layers[3]
    np.maximum(rectified, 0, out=rectified)
    return Activations(phases, cosines, rectified, rectified @ layers[4] + layers[5])


def compute_gradient(
    layers: list[Floats],
    inputs: Floats,
    actions: Integers,
    rewards: Floats,
    action_count: int,
    available: np.ndarray | None = None,
) -> list[Floats]:
    """Differentiate Σ(squared error/2 + action_loss_weight·log loss), for each fold's rows."""
    phases, cosines, rectified, outputs = run_forward(layers, inputs)
    rows, errors = np.ogrid[: len(actions), : actions.shape[1]], np.zeros_like(outputs)
    errors[..., 0] = outputs[..., 0] + outputs[(*rows, 1 + actions)] - rewards
    errors[(*rows, 1 + actions)] = errors[..., 0]
    if (logits := outputs[..., action_count + 1 :]).size:
        odds = np.exp(logits.clip(-30, 30))
        if available is not None:
            odds *= available
        totals = odds @ np.ones((action_count, 1), odds.dtype)
        errors[..., action_count + 1 :] = odds * (TUNING.action_loss_weight / totals)
        errors[(*rows, action_count + 1 + actions)] -= TUNING.action_loss_weight
    gradient: list[Floats] = []
    ones = np.ones((1, actions.shape[1]), inputs.dtype)
    stages = (4, rectified, rectified > 0), (2, cosines, np.sin(-phases)), (0, inputs, None)
    for index, activations, derivative in stages:
        gradient = [activations.mT @ errors, ones @ errors, *gradient]
        if derivative is not None:
            errors = errors @ layers[index].mT
            errors *= derivative
    return gradient


@dataclass(frozen=True, eq=False)
class Network:
    layers: list[Floats]  # weights and biases, each with a leading axis of folds
    action_count: int
    thresholds: Thresholds

    def predict(self, batch: Batch) -> Floats:
        return self.compute_rewards(self._run_batch(batch))

    def predict_propensities(self, batch: Batch) -> Floats:
        return self.compute_propensities(self._run_batch(batch), batch.available)

    def compute_units(self, compressed: Floats, columns: Floats) -> Floats:
        """Return the last hidden layer of the first fold's network, whichever fold a row is in."""
        inputs = self.thresholds.append_to(compressed, columns)
        return run_forward([layer[0] for layer in self.layers], inputs).rectified

    def _run_batch(self, batch: Batch) -> Floats:
        inputs = self.thresholds.append_to(batch.compressed, batch.columns)
        return self.compute_outputs(batch.fold, inputs)

    def compute_outputs(self, fold: int, inputs: Floats) -> Floats:
        layers = [layer[fold] for layer in self.layers]
        chunks = np.array_split(inputs, len(inputs) // FORWARD_ROWS + 1)
        return np.concatenate([run_forward(layers, chunk).outputs for chunk in chunks])

    def compute_rewards(self, outputs: Floats) -> Floats:
        return outputs[:, :1] + outputs[:, 1 : self.action_count + 1]

    def compute_propensities(self, outputs: Floats, available: np.ndarray | None) -> Floats:
        return apply_softmax(outputs[:, self.action_count + 1 :], available)


def train_network(
    training: TrainingSet,
    thresholds: Thresholds,
    rewards: Floats,
    with_propensities: bool,
    rng: np.random.Generator,
    log_row_count: int,
) -> tuple[Network, Network]:
    """Return the checkpoints with the least held-out reward loss, and the least log loss."""
    training = replace(
        training, compressed=thresholds.append_to(training.compressed, training.columns)
    )
    (row_count, width), action_count = training.compressed.shape, training.action_count
    hidden, output_count = TUNING.hidden_units, 1 + action_count * (1 + with_propensities)
    shapes = [(width, hidden), (1, hidden), (hidden, hidden), (1, hidden)]
    shapes += [(hidden, output_count), (1, output_count)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])

    def split_layers(flat: Floats) -> list[Floats]:
        pieces = zip(np.split(flat, ends[:-1], axis=1), shapes, strict=True)
        return [piece.reshape(training.fold_count, *shape) for piece, shape in pieces]

    state = np.zeros((4, training.fold_count, ends[-1]), np.float32)
    weights, gradient, momentum, second_moment = state
    layers, layer_gradients = split_layers(weights), split_layers(gradient)
    for layer, scale in zip(layers, (width**-0.5, 0.5, hidden**-0.5), strict=False):
        layer[:] = rng.normal(0, scale, layer.shape)
    if with_propensities:
        eligible_counts = (
            row_count if training.available is None else training.available.sum(axis=0)
        )
        shares = np.maximum(training.action_counts, 0.5) / np.maximum(eligible_counts, 1)
        layers[5][..., action_count + 1 :] = np.log(shares * action_count)
    average = weights.copy()  # Polyak averaging: checkpoints use the mean of recent iterates

    step_count = int(TUNING.step_factor * log_row_count**0.25)
    learning_rate, batch_size = TUNING.learning_rate, TUNING.batch_size
    decay = TUNING.weight_decay * min(1.0, (4000 / row_count) ** 0.5)
    checkpoints = set(np.geomspace(20, step_count, 9).round().astype(int).tolist())
    validation = subsample_indices(row_count, TUNING.max_selection_rows)
    best = [Network(split_layers(average.copy()), action_count, thresholds)] * 2
    if not all(rows.size for rows in training.training_indices):
        return best[0], best[1]  # all rows are in one fold, so nothing can be held out
    batches = _draw_batches(training, (step_count, batch_size), rng)
    min_losses, checks_without_improvement = np.full(2, np.inf), 0
    for step, indices in enumerate(batches, 1):
        inputs, actions = training.compressed.take(indices, axis=0), training.actions[indices]
        available = take_rows(training.available, indices)
        gradients = compute_gradient(
            layers, inputs, actions, rewards[indices], action_count, available
        )
        for destination, source in zip(layer_gradients, gradients, strict=True):
            destination[:] = source
        # The group lasso starts at 0, or it would remove inputs that act only in a product.
        strength = TUNING.group_lasso * step / step_count * batch_size / row_count**0.5
        norms = np.sqrt(np.vecdot(layers[0], layers[0]))[..., None] + 1e-6
        layer_gradients[0] += layers[0] * (strength / norms)
        # AdamW with warm-up. The offsets keep slow subnormal numbers out of inactive units.
        momentum += 0.1 * (gradient + 1e-20 - momentum)
        second_moment += 0.01 * (gradient * gradient + 1e-12 - second_moment)
        rate = learning_rate * min(1.0, step / 20)
        weights *= 1 - rate * decay
        weights -= rate * (1 - 0.99**step) ** 0.5 * momentum / (np.sqrt(second_moment) + 1e-6)
        average += (weights - average) * min(1.0, 6 / step)
        if step in checkpoints:
            network = Network(split_layers(average.copy()), action_count, thresholds)
            losses = _compute_losses(network, training, rewards, validation, with_propensities)
            checks_without_improvement += 1
            for head in np.flatnonzero(losses < min_losses):
                best[head], min_losses[head], checks_without_improvement = network, losses[head], 0
            if checks_without_improvement == TUNING.max_checks_without_improvement:
                break
    return best[0], best[1]


def _draw_batches(
    training: TrainingSet, shape: tuple[int, int], rng: np.random.Generator
) -> Integers:
    """Return (steps, folds, rows) indices from shuffled epochs, which a further row only shifts."""
    epoch_count = shape[0] * shape[1] // min(map(len, training.training_indices)) + 1
    order = rng.random((len(training.folds), epoch_count)).T.argsort(axis=1).ravel()
    batches = [
        np.resize(order[training.folds[order] != fold], shape) for fold in range(TUNING.fold_count)
    ]
    return np.stack(batches, axis=1)


def _compute_losses(
    network: Network,
    training: TrainingSet,
    rewards: Floats,
    indices: Integers,
    with_propensities: bool,
) -> Floats:
    losses = np.zeros(2)
    for fold in range(training.fold_count):
        rows = indices[training.folds[indices] == fold]
        outputs = network.compute_outputs(fold, training.compressed[rows])
        logged = np.arange(len(rows)), training.actions[rows]
        losses[0] += np.sum((network.compute_rewards(outputs)[logged] - rewards[rows]) ** 2)
        if with_propensities:
            propensities = network.compute_propensities(
                outputs, take_rows(training.available, rows)
            )
            losses[1] -= np.log(propensities[logged] + 1e-3).sum()
    return losses
