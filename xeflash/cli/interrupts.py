"""End a command that does not answer Ctrl-C, as one cannot while it waits in a driver."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator

MESSAGE, STATUS = "xeflash: interrupted", 130
GRACE_SECONDS = 3.0


@contextlib.contextmanager
def enforced() -> Iterator[None]:
    """After Ctrl-C, the body has a few seconds to tidy up and end. Then the process exits."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    ended = threading.Event()

    def watch() -> None:
        with signals:
            while numbers := signals.recv(64):
                if signal.SIGINT in numbers and not ended.wait(GRACE_SECONDS):
                    os.write(2, f"{MESSAGE}\n".encode())
                    os._exit(STATUS)

    threading.Thread(target=watch, daemon=True).start()
    earlier = signal.set_wakeup_fd(wakeup.fileno())
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(earlier)
        wakeup.close()
