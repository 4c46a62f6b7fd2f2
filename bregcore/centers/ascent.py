"""Maximising a ball's dual on a working set, by Newton's method under the bounds on the weights."""

import numpy as np

from bregcore.centers.dual import State, WorkingSet
from bregcore.centers.furthest import Indices
from bregcore.centers.quadratic import LEAST_WEIGHT, model_optimum
from bregcore.divergences import Array

# Rows that may enter in one step, at least. A soft ball trades many rows that hardly interact.
_BATCH, _SOFT_BATCH = 32, 128
# A guard: steps are usually under ten per working set, and a few tens on sparse counts.
_MOST_STEPS = 1000
# Steps in a row that set no record, after which they are only following the noise.
_PATIENCE = 4
# Beyond this multiple of the level, a row is where a quadratic model is of no use.
_FAR = 8
# A tiny weight that rises goes at most halfway, in logarithms, to this share of the relative gap.
# The other rows give that weight up, and must hardly notice.
_SMALL_WEIGHT = 1e-3
# Step lengths. The first leaves every weight positive, and so every value finite.
_LENGTHS = (0.9, 0.5, 0.2, 0.05, 0.01)


def ascend(working: WorkingSet, weights: Array, tol: float) -> State:
    """Raise the level until the gap is within `tol` of it, or rounding hides any further gain."""
    state = _start(working, weights, tol)
    highest, closest, idle = state.level, state.gap, 0
    for _ in range(_MOST_STEPS):
        if not state.gap > max(tol, working.rounding) * state.level:
            break
        if idle <= _PATIENCE and (better := _step(working, state)):
            state, idle = better, idle + 1
        elif better := _exchange(working, state):
            state, idle = better, 1
        else:
            break
        if state.level > highest * (1 + working.rounding) or not closest <= state.gap < np.inf:
            highest, closest, idle = max(highest, state.level), state.gap, 0
    return state


def _start(working: WorkingSet, weights: Array, tol: float) -> State:
    state = working.state(weights) if working.problem.outside > _SOFT_BATCH else None
    while state and (state := _trade(working, state)):
        weights = state.weights
    state = working.state(working.climb(weights, tol))
    if not working.problem.sparse:
        return state
    # Sparse rows that share few columns all need weight, which Newton's steps spread slowly.
    even = working.state(np.full(len(weights), 1 / len(weights)))
    return even if even.gap < state.gap and even.level > state.level else state


def _step(working: WorkingSet, state: State) -> State | None:
    chosen = _movable(working, state)
    far = (state.values[chosen] > _FAR * state.level) & (state.weights[chosen] == 0)
    if far.any() and not working.quadratic and (better := _admit(working, state, chosen, far)):
        return better
    return _newton(working, state, chosen[np.isfinite(state.values[chosen])])


def _exchange(working: WorkingSet, state: State) -> State | None:
    """Move weight between two rows without the model, which is too stiff where F is flat.

    The dual is concave, so the level has risen as long as the taker still has the greater slope.
    """
    if working.quadratic or not working.resolution(state) < state.gap < np.inf:
        return None
    weights, slopes, cap = state.weights, state.slopes, working.problem.cap
    taker = np.where(weights < cap, slopes, -np.inf).argmax()
    giver = np.where(weights > 0, weights * (slopes[taker] - slopes), 0).argmax()
    amount = min(weights[giver], cap - weights[taker])
    least = max(LEAST_WEIGHT, min(amount, weights[taker]) / 8)  # Newton's method can do the rest
    while amount > least:
        moved = weights.copy()
        moved[giver], moved[taker] = weights[giver] - amount, min(weights[taker] + amount, cap)
        trial, amount = working.state(moved), amount / 8
        if trial.slopes[taker] >= trial.slopes[giver] or amount <= LEAST_WEIGHT:
            return trial
    return None


def _movable(working: WorkingSet, state: State) -> Indices:
    """The rows between the bounds, and those at a bound that would gain most by leaving it."""
    weights, values, cap = state.weights, state.values, working.problem.cap
    free = np.flatnonzero((0 < weights) & (weights < cap))
    least = _SOFT_BATCH if working.problem.outside > _BATCH else _BATCH
    batch = max(least, min(len(free), working.points.shape[1]))
    rising = _first(np.flatnonzero(weights == 0), -values, batch)
    falling = _first(np.flatnonzero(weights >= cap), values, batch)
    return np.concatenate([free, falling, rising])


def _first(rows: Indices, keys: Array, count: int) -> Indices:
    return rows if len(rows) <= count else rows[np.argpartition(keys[rows], count)[:count]]


def _improves(working: WorkingSet, old: State, new: State) -> bool:
    """Near the top the level is flat to within rounding, and then the gap decides."""
    noise = working.rounding * old.level
    if not np.isfinite(new.level):
        return False
    # A weight that is cut too far costs the level little, but takes many steps to grow back.
    before, after = (each.values[each.weights > 0].max() for each in (old, new))
    if not working.quadratic and after > _FAR * max(new.level, before):
        return False
    if new.level > old.level + noise:
        return True
    # Rounding the centre lifts a level by a term of second order, which is noise too.
    if new.gap < old.gap < 1e-3 * old.level:
        noise += old.gap * (old.gap / old.level)
    return new.level >= old.level - noise and new.gap < (1 - 1e-3) * old.gap


def _moved(working: WorkingSet, state: State, chosen: Indices, weights: Array) -> State:
    """The state where the chosen rows share their weight out in these proportions."""
    moved = state.weights.copy()
    ratio = moved[chosen].sum() / weights.sum()
    # Scaling by a ratio that is only rounding would take rows off the cap.
    moved[chosen] = weights if abs(ratio - 1) < 1e-14 else weights * ratio
    return working.state(np.minimum(moved, working.problem.cap))


def _trade(working: WorkingSet, state: State) -> State | None:
    """Swap many capped rows for further ones at once, while Newton's steps would be too many."""
    weights, values, cap = state.weights, state.values, working.problem.cap
    capped, unused = np.flatnonzero(weights >= cap), np.flatnonzero(weights == 0)
    falling = capped[values[capped] < values[unused].max(initial=-np.inf)]
    rising = unused[values[unused] > values[capped].min(initial=np.inf)]
    size = min(len(falling), len(rising))
    falling = falling[np.argsort(values[falling])[:size]]
    rising = rising[np.argsort(-values[rising])[:size]]
    count = np.count_nonzero(values[rising] > values[falling])
    best = state
    while count > _SOFT_BATCH:
        traded = weights.copy()
        traded[falling[:count]], traded[rising[:count]] = 0, cap
        trial = working.state(traded)
        if trial.level > best.level and trial.gap < np.inf:
            best = trial
        elif best is not state:
            break
        count //= 2
    return None if best is state else best


def _admit(working: WorkingSet, state: State, chosen: Indices, far: np.ndarray) -> State | None:
    """Give the far rows as much weight as raises the level, which brings them near at once."""
    weights = state.weights[chosen]
    share = weights.sum() / np.count_nonzero(far | (weights > 0))
    for shrink in (1, 2.0**-3, 2.0**-6, 2.0**-12, 2.0**-24, 2.0**-48, 2.0**-96):
        trial = _moved(working, state, chosen, np.maximum(far * share * shrink, weights))
        if np.inf > trial.level >= state.level * (1 - working.rounding):
            return trial
    return None


def _newton(working: WorkingSet, state: State, chosen: Indices) -> State | None:
    weights = state.weights[chosen]
    factor = working.factor(state, chosen)
    target, by_logs = model_optimum(factor, state.slopes[chosen], weights, working.problem.cap)
    if working.quadratic:  # the model is the dual itself
        trial = _moved(working, state, chosen, target)
        return trial if _improves(working, state, trial) else None
    if not working.problem.outside:  # in a soft ball, the extra weight would come off capped rows
        small = _SMALL_WEIGHT * state.gap / max(state.gap, state.level)
        highest = np.minimum(by_logs, np.sqrt(target * small))
        target = np.where(target > 2 * weights, np.fmax(target, highest), target)
    trial = _moved(working, state, chosen, target)
    # Under KL the only row that uses a column may need a weight too small for the model to see.
    stranded = (target < weights / 2) & ~(trial.values[chosen] <= state.level + state.gap)
    if stranded.any():
        kept = np.fmax(by_logs, np.minimum(weights, LEAST_WEIGHT))
        trial = _moved(working, state, chosen, np.where(stranded, kept, target))
    if _improves(working, state, trial):
        return trial
    for length in _LENGTHS:
        trial = _moved(working, state, chosen, weights + length * (target - weights))
        if _improves(working, state, trial):
            return trial
    return None
