"""Compiled code and the interpreter see the same fields of a state."""

import copy

import numpy as np
import pytest
from helpers import AGENT_NAMES

import cb_agents
from cb_agents.backend import (
    FLOAT,
    FLOAT_VECTOR,
    Interface,
    State,
    compile_method,
    kernel,
    link_generator,
    stored,
    variable,
)
from cb_agents.backend.arithmetic import compute_exp
from cb_agents.runtime.compiled_agent import CompiledAgent

SCALER = Interface("Scaler", scale_value=FLOAT(FLOAT))


class Scaler(State):
    def __init__(self, factor):
        self.factor = factor

    @kernel
    def scale_value(self, value):
        return self.factor * value


class PythonScaler:
    def scale_value(self, value):
        return 3 * value


class Accumulator(State):
    total: float = stored("total")
    is_used: bool = variable()
    tail: np.ndarray = variable()

    def __init__(self, scaler):
        self.scaler, self.rng = SCALER.link(scaler), link_generator(np.random.default_rng(0))
        self.total, self.is_used, self.tail = 0.0, False, np.zeros(0)
        self.cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        self.codes, self.flags, self.offset = np.uint8([7, 200]), np.array([False, True]), -5

    @kernel
    def add_values(self, values):
        self.tail, self.is_used = values[1:], True
        self.total += self.scaler.scale_value(self.tail[0]) + self.rng.random()
        self.total += self.cube[1][2, 3] + self.codes[1] * 1.0 + self.flags[1] + self.offset
        self.cube[0, 1, 2] = len(self.tail)


@pytest.mark.parametrize("scaler", [Scaler(3.0), PythonScaler()], ids=["compiled", "python"])
def test_every_field_type_has_the_assumed_layout(scaler):
    state = Accumulator(scaler)
    assert (state.get_field_table() is None) == isinstance(scaler, PythonScaler)
    compile_method(state.add_values, FLOAT_VECTOR)(np.array([1.0, 2.0, 4.0]))
    assert state.total == pytest.approx(6 + np.random.default_rng(0).random() + 23 + 200 + 1 - 5)
    assert state.is_used
    assert state.cube[0, 1, 2] == 2


def test_replaced_array_is_visible_to_compiled_code():
    state = Accumulator(Scaler(0.0))
    add_values = compile_method(state.add_values, FLOAT_VECTOR)
    state.cube = np.zeros((5, 5, 5), np.float32)
    add_values(np.zeros(4))
    assert state.cube[0, 1, 2] == 3
    with pytest.raises(TypeError, match="cube"):
        state.cube = np.zeros(5)


def test_copy_has_its_own_memory():
    state = Accumulator(Scaler(1.0))
    state.get_field_table()
    state_copy = copy.deepcopy(state)
    compile_method(state_copy.add_values, FLOAT_VECTOR)(np.ones(2))
    assert (state.total, state_copy.total > 0) == (0, True)


@pytest.mark.parametrize("array", [np.zeros(4)[::2], np.zeros(2, ">f8"), np.zeros(2, complex)])
def test_unsupported_array_layout_is_rejected(array):
    with pytest.raises(TypeError, match="C-contiguous"):
        Scaler(array).get_field_table()


@pytest.mark.parametrize(
    "values", [np.zeros(4, np.float32), np.zeros((2, 2)), np.zeros(4)[::2], [1.0]]
)
def test_argument_of_another_type_is_rejected(values):
    state = Accumulator(Scaler(1.0))
    with pytest.raises(TypeError):
        compile_method(state.add_values, FLOAT_VECTOR)(values)


def test_compute_exp_matches_numpy():
    values = np.random.default_rng(0).uniform(-299, 700, 1000)
    np.testing.assert_allclose(list(map(compute_exp, values)), np.exp(values), rtol=1e-12)
    assert compute_exp(-np.inf) == 0


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_built_in_learners_are_compiled(name):
    agent = cb_agents.make(name, "cb/Trap-v0")
    agent.act(0)
    assert not isinstance(agent, CompiledAgent) or agent.runtime.loop.get_field_table() is not None
