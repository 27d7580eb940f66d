"""Our compilation holds Ctrl-C back and stops the clock. Other users of Numba see none of that."""

import gc
import signal
import subprocess
import sys
import time

import numba
import pytest
from numba import types

from dualmrf.runtime.clock import clock
from dualmrf.runtime.jit import kernel, plain, primitive

BACKENDS = pytest.mark.parametrize("decorator", [kernel, plain.kernel], ids=["chosen", "plain"])

COUNT_REGISTRATIONS = """
import operator, numba
from numba.core import event
from numba.core.typing.templates import builtin_registry

def registrations():
    operators = [each for each, _ in builtin_registry.globals if each in vars(operator).values()]
    return len(operators), sum(map(len, event._registered.values()))

numba.njit(lambda: 1)()  # loads Numba's own
before = registrations()
import dualmrf
assert before[0] > 0 and registrations() == before, (before, registrations())
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALMRF_CACHE_DIR", str(tmp_path))


def calling_while_compiled(action):
    """A function that returns 7, and whose compilation calls action() once."""

    @primitive
    def seven(typing):
        def emit(context, builder, signature, values):
            action()
            return context.get_constant(types.int64, 7)

        return types.int64(), emit

    return lambda: seven()


@BACKENDS
def test_ctrl_c_waits_for_the_compiler(decorator):
    function = decorator(calling_while_compiled(lambda: signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        function()
    assert len(function.signatures) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert function() == 7


def test_the_compilation_of_others_keeps_their_ctrl_c():
    seen = []
    function = numba.njit(calling_while_compiled(lambda: seen.append(signal.getsignal(signal.SIGINT))))
    assert function() == 7
    assert seen == [signal.default_int_handler]


@pytest.mark.parametrize(
    ("decorator", "is_ours"), [(kernel, True), (plain.kernel, True), (numba.njit, False)]
)
def test_only_our_compilation_is_logged_and_stops_the_clock(decorator, is_ours, monkeypatch, caplog):
    now = [time.perf_counter()]
    monkeypatch.setattr(time, "perf_counter", lambda: now[-1])
    function = decorator(calling_while_compiled(lambda: now.append(now[0] + 60)))
    before = clock()
    with caplog.at_level("INFO", "dualmrf.compile"):
        function()
    assert clock() - before == pytest.approx(0 if is_ours else 60, abs=1e-6)
    assert ("compiling" in caplog.text) == is_ours


def test_importing_registers_no_operators_or_listeners():
    ended = subprocess.run([sys.executable, "-c", COUNT_REGISTRATIONS], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("is_enabled", [True, False])
def test_garbage_collection_pauses_for_the_compiler_and_is_left_as_it_was(is_enabled):
    seen = []
    function = kernel(calling_while_compiled(lambda: seen.append(gc.isenabled())))
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert function() == 7
        assert (seen, gc.isenabled()) == ([False], is_enabled)
    finally:
        gc.enable()
