"""A complete search for few free inputs: halve the input box until bounds refute every piece."""

from functools import partial

import numpy as np

from clearance.proof.rows import free_inputs
from clearance.query.formula import All
from clearance.records import Reason
from clearance.search import relu_split
from clearance.search.cases import close_by_cases
from clearance.search.input_split.boxes import Boxes, Frontier
from clearance.search.input_split.formula import Cases, count_cases
from clearance.search.input_split.rounds import Splitter
from clearance.search.task import Branch, Task
from clearance.search.threads import alone, mapped

_MAX_INPUTS, _FEW_NEURONS, _MAX_NEURONS = 20, 16, 2**16
# With so few neurons for each input, halving wins only if most inputs hardly matter, and that shows early.
_NEURONS_PER_INPUT, _TRIAL_BOXES = 8, 6000
# A formula with more cases has its choices made as they are needed.
_MAX_CASES = 32
# Once a piece is undecided only a witness can settle the query. The hunt for one ends after this many.
_MAX_UNDECIDED = 64


def suits(branch: Branch) -> bool:
    """Whether few inputs are free, and splitting neurons would not be over at once."""
    bounds = branch.bounds
    least = _FEW_NEURONS if bounds.graph.is_piecewise_linear else 0
    return 0 < len(free_inputs(bounds)) <= _MAX_INPUTS and least < int(bounds.unstable.sum()) <= _MAX_NEURONS


def search(task: Task, branch: Branch) -> bool:
    """Refute a branch, choices and all. The cases of the formula share each box's bounds."""
    if count_cases(All(branch.choices)) > _MAX_CASES:
        return close_by_cases(task, branch, search)
    cases = Cases(branch)
    if not cases.possible:
        return not list(cases.split(task.trace, np.array([branch.number])))
    splitter = Splitter(task, branch, cases)
    frontier, undecided, mark = Frontier(splitter.root, splitter.box_cost), 0, task.trace.mark()
    bounds = branch.bounds
    is_trial = bounds.graph.is_piecewise_linear and (
        bounds.unstable.sum() <= _NEURONS_PER_INPUT * len(free_inputs(bounds))
    )

    def advance(task: Task, groups: list[Boxes]) -> tuple[Boxes, Boxes]:
        with np.errstate(all="ignore"):
            return splitter.advance(task, Boxes.joined(groups))

    while batches := frontier.take(task.options.threads):
        if is_trial and frontier.added > _TRIAL_BOXES:
            task.trace.roll_back(mark)
            return relu_split.search(task, branch)
        stuck: list[Branch] = []
        for halves, rest in mapped(task, advance, batches):
            frontier.add(halves)
            stuck += splitter.standing_cases(rest)
        for start in range(0, len(stuck), _MAX_UNDECIDED):
            # The other search may roll the trace back, which would lose the steps of other threads.
            part = stuck[start : start + _MAX_UNDECIDED]
            closed = [_finish(task, box) for box in part] if task.trace.recording else mapped(task, _finish, part)
            undecided += closed.count(False)
            if undecided >= _MAX_UNDECIDED:
                return False
    return not undecided


def _finish(task: Task, branch: Branch) -> bool:
    """Refute a box that halving no longer helps."""
    finish = relu_split.search if branch.bounds.graph.is_piecewise_linear else _give_up
    return alone(task, partial(close_by_cases, search=finish), task.propagated(branch))


def _give_up(task: Task, _: Branch) -> bool:
    return task.give_up(Reason.ROUNDING)
