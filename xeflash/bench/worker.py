"""An object that lives in a process of its own, which is stopped whenever it is not asked.

Idle thread pools spin, some for a long time, and would take cores from whoever runs next.
"""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from xeflash_runtime.errors import Error

_CAN_STOP = hasattr(signal, "SIGSTOP")


class Worker:
    """`kind` names a class as `module.Class`, within this package."""

    def __init__(self, kind: str, *arguments: object, environment: Mapping[str, str] = {}) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
            # Ctrl-C then reaches only the parent. If that is killed, the system hangs up on a
            # stopped group that is left behind.
            process_group=0 if _CAN_STOP else None,
        )
        self._send(kind, arguments)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def started(self) -> None:
        """Waits for the object to be built. Several workers can start side by side."""
        self._receive()

    def call(self, method: str, *arguments: object) -> Any:
        if _CAN_STOP:
            self._process.send_signal(signal.SIGCONT)
        self._send(method, arguments)
        return self._receive()

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass

    def _send(self, name: str, arguments: tuple[object, ...]) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # The missing reply will tell.
            pickle.dump((name, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            failure, value = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Error(f"its process ended with status {self._process.wait()}") from None
        if _CAN_STOP:
            self._process.send_signal(signal.SIGSTOP)
        if failure:
            raise Error(failure)
        return value


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Libraries print.
    subject = None
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            failure, value = "", None
            try:
                if subject is None:
                    module, _, kind = name.rpartition(".")
                    subject = getattr(importlib.import_module(f".{module}", __package__), kind)(
                        *arguments
                    )
                else:
                    value = getattr(subject, name)(*arguments)
            except ModuleNotFoundError as error:
                failure = f"{error.name} is not installed"
            except Error as error:
                failure = str(error)
            pickle.dump((failure, value), replies)
            replies.flush()
