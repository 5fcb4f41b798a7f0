"""Making sure that Ctrl-C and SIGTERM stop a long call.

Python drops a `KeyboardInterrupt` that is raised inside a finaliser or a garbage collector's
callback, and JAX runs one at every collection. Under `jax.distributed`, JAX's preemption service
takes SIGTERM for itself, and the process goes on.
"""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import FrameType

import jax

_AGAIN = 0.01  # seconds, after which a dropped Ctrl-C is sent again
_pressed: list[bool] = []  # One entry while a call is being watched.
_thread = threading.local()  # `left` holds an event for each pool that this thread works under.


@contextmanager
def watching() -> Iterator[None]:
    """Within this, no Ctrl-C is dropped, `pressed` tells of one, and SIGTERM acts as usual."""
    handler, hook = signal.getsignal(signal.SIGINT), sys.unraisablehook
    if _pressed or not _in_main_thread():
        yield
        return

    def note(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)  # pyright: ignore[reportCallIssue, reportOptionalCall]
        except KeyboardInterrupt:
            _pressed[:] = [True] * len(_pressed)
            raise

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            hook(dropped)
            return
        _pressed[:] = [False] * len(_pressed)
        threading.Timer(_AGAIN, _interrupt_main_thread).start()

    try:
        _pressed.append(False)
        sys.unraisablehook = send_again
        if callable(handler):
            signal.signal(signal.SIGINT, note)
        with _usual_sigterm() if jax.distributed.is_initialized() else nullcontext():
            yield
    finally:
        _pressed.clear()
        sys.unraisablehook = hook
        if callable(handler):
            signal.signal(signal.SIGINT, handler)


def pressed() -> bool:
    """Whether Ctrl-C has reached the call being watched, even if something then caught it."""
    return any(_pressed) and _in_main_thread()


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that a caller who is interrupted leaves at once, dropping its queue."""
    left = [*getattr(_thread, "left", ()), threading.Event()]
    pool = ThreadPoolExecutor(count, initializer=setattr, initargs=(_thread, "left", left))
    try:
        yield pool
    finally:
        left[-1].set()
        pool.shutdown(wait=False, cancel_futures=True)


def check() -> None:
    """End this thread's task if the caller of its pool has left."""
    if any(event.is_set() for event in getattr(_thread, "left", ())):
        raise CancelledError


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:  # Only a signal sent to the thread itself ends its wait for another.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def _usual_sigterm() -> Iterator[None]:
    """Put Python's own handler in the place of JAX's, which only the C API can see and restore."""
    pointer, number = ctypes.c_void_p, ctypes.c_int
    current = ctypes.PYFUNCTYPE(pointer, number)(("PyOS_getsig", ctypes.pythonapi))
    restore = ctypes.PYFUNCTYPE(pointer, number, pointer)(("PyOS_setsig", ctypes.pythonapi))
    taken = current(signal.SIGTERM)
    try:
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        yield
    finally:
        restore(signal.SIGTERM, taken)
