"""The disk cache, the interpreter mode, and isolation from users' own Numba code."""

import contextlib
import json
import os
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import AGENT_NAMES, run_python

from cb_agents.backend.memoization import cache_with_lock

USER_KERNEL = """
import constants
from cb_agents.backend import State, compile_method, jit, kernel

@jit
def compute_offset():
    return {offset}

class Counter(State):
    @kernel
    def compute_value(self):
        return constants.SCALE * compute_offset()

counter = Counter()
print(compile_method(counter.compute_value)())
"""

PLAY_ALL_AGENTS = """
import json, sys, gymnasium as gym, cb_agents
env = gym.make("cb/Linear-v0", n_features=2, n_actions=3)
runs = (cb_agents.evaluate(name, env, 40, record=True) for name in sys.argv[1:])
print(json.dumps([(run.actions.tolist(), run.regret.round(6).tolist()) for run in runs]))
"""


def run_user_kernel(directory, offset=1, scale=10, prefix=""):
    if not (directory / "script.py").exists() or offset != 1:
        (directory / "script.py").write_text(USER_KERNEL.format(offset=offset))
    (directory / "constants.py").write_text(f"SCALE = {scale}")
    code = prefix + "import script"
    variables = {"NUMBA_CACHE_DIR": str(directory / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    return int(run_python("-c", code, cwd=directory, **variables).stdout)


def test_cache_is_invalidated_by_edits_to_constants_and_callees(tmp_path):
    assert run_user_kernel(tmp_path) == 10
    assert list(tmp_path.rglob("*.nbc"))
    assert run_user_kernel(tmp_path, scale=20) == 20
    assert run_user_kernel(tmp_path, offset=3, scale=20) == 60


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_files_are_ignored(pattern, tmp_path):
    run_user_kernel(tmp_path)
    for path in tmp_path.rglob(pattern):
        path.write_bytes(b"")
    assert run_user_kernel(tmp_path) == 10


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_compiles_in_memory_when_the_cache_cannot_be_written(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)); "
    assert run_user_kernel(tmp_path, prefix=limit) == 10
    assert not list(tmp_path.rglob("*.nbc"))


def test_interpreter_gives_the_same_actions_as_compiled_code():
    compiled, interpreted = (
        json.loads(run_python("-c", PLAY_ALL_AGENTS, *AGENT_NAMES, NUMBA_DISABLE_JIT=flag).stdout)
        for flag in "01"
    )
    assert dict(zip(AGENT_NAMES, interpreted, strict=True)) == dict(
        zip(AGENT_NAMES, compiled, strict=True)
    )


def test_import_does_not_affect_other_namedtuples():
    code = """
        import collections, numba, cb_agents
        cb_agents.Exp3(2).act(None)
        Rates = collections.namedtuple("Rates", "eta update")
        print(numba.njit(lambda rates: rates.eta * rates.update)(Rates(2.0, 3.0)))
    """
    assert np.isclose(float(run_python("-c", textwrap.dedent(code)).stdout), 6.0)


def test_concurrent_first_calls_share_one_result():
    barrier = threading.Barrier(2)

    @cache_with_lock
    def create_result():
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=0.2)  # passes only if both threads are in this function
        return object()

    with ThreadPoolExecutor(2) as executor:
        first, second = executor.submit(create_result), executor.submit(create_result)
    assert first.result() is second.result() is create_result()


def test_threads_can_compile_the_same_agent_at_once():
    code = """
        import joblib, cb_agents
        with joblib.parallel_config(backend="threading"):
            comparison = cb_agents.compare("exp3", "cb/Tabular-v0", 300, seeds=8, n_jobs=4)
        print(len(comparison.to_frame()))
    """
    assert int(run_python("-c", textwrap.dedent(code)).stdout) == 8
