"""Signal handling with a wakeup socket, which ends the command at once on Ctrl-C or SIGTERM.

Python runs a signal's handler only between the main thread's instructions, so not during a long
compiled call or while it waits for another process. But it writes each signal to a socket as it
comes, and there a second thread waits for it. That thread ends the process without unwinding,
which loses nothing, because files are renamed into place only when whole.
"""

import dataclasses
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import NoReturn

from ..base.files import discard_temporaries

INTERRUPTED = 128 + signal.SIGINT  # as shells report it
_MESSAGES: dict[int, str] = {signal.SIGINT: "interrupted.", signal.SIGTERM: "terminated."}


@dataclasses.dataclass
class Shutdown:
    """What to do before a signal ends the process.

    Attributes:
        note: a line for the user.
        seconds: how long to wait, so that other processes act on their own signal first.
    """

    note: str = ""
    seconds: float = 0


shutdown = Shutdown()
_stopping = threading.RLock()


def stop_on_signals() -> None:
    """From now on, SIGINT and SIGTERM end this process, unless it was started with them ignored."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    handled = [number for number in _MESSAGES if signal.getsignal(number) != signal.SIG_IGN]

    def watch() -> None:
        while (number := reader.recv(1)[0]) not in handled:
            pass
        _stop(number)

    threading.Thread(target=watch, name="signals", daemon=True).start()
    for number in handled:
        signal.signal(number, lambda number, _: _stop(number))
    if hasattr(os, "register_at_fork"):  # A signal to a forked worker is not one to this process.
        os.register_at_fork(after_in_child=lambda: _restore_defaults(handled))


def exit_now(code: int) -> NoReturn:
    """End the process without JAX's shutdown, which waits for every other process to join it."""
    with _stopping:
        discard_temporaries()
        os._exit(code)


def _stop(number: int) -> NoReturn:
    with _stopping:
        lines = f"jaxtd: {_MESSAGES[number]}\n{shutdown.note}".strip()
        with suppress(OSError):  # The main thread may be holding the lock of sys.stderr.
            os.write(2, os.fsencode("\n" * os.isatty(2) + lines + "\n"))
        time.sleep(shutdown.seconds)
        exit_now(128 + number)


def _restore_defaults(handled: list[int]) -> None:
    signal.set_wakeup_fd(-1)
    for number in handled:
        signal.signal(number, signal.SIG_DFL)
