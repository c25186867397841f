"""Long-lived programs that answer each line of JSON with one."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Message = dict[str, Any]


def end(process: subprocess.Popen[str]) -> None:
    """Ends a process that leads its own group, with all that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Worker:
    """A program that answers each line of JSON with one. After a failure, the next request starts it afresh."""

    def __init__(self, command: Sequence[str | Path], environment: dict[str, str], timeout: float) -> None:
        self.command, self.environment, self.timeout = command, environment, timeout
        self.process: subprocess.Popen[str] | None = None

    def ask(self, request: Message) -> Message:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdin=pipe, stdout=pipe, text=True, start_new_session=True
            )
        assert self.process.stdin and self.process.stdout
        try:
            print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
            if not select.select([self.process.stdout], [], [], self.timeout)[0]:
                raise TimeoutError(f"no answer in {self.timeout:.0f} s")
            line = self.process.stdout.readline()
            reply = json.loads(line) if line else {"error": f"the program ended with status {self.process.wait()}"}
            if "error" in reply:
                raise RuntimeError(reply["error"])
        except Exception:
            self.close()
            raise
        return reply

    def close(self) -> None:
        if self.process:
            end(self.process)
        self.process = None


def serve(peer: object) -> None:
    """The other end of a `Worker`: each request names a method of `peer` as its task."""
    warnings.simplefilter("ignore")
    # Whatever the libraries print must stay out of the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = getattr(peer, request.pop("task"))(**request)
        except Exception:  # noqa: BLE001 - the caller reports it
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)
