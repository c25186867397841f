"""Rows of results, kept as JSON and shown as a table."""

import json
import re
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

# The largest relative error of a whole model that passes, at each precision.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
# Where activations are rounded to 8 bits as the model runs, a difference in the last bit can move one by a whole step.
QUANTIZED_TOLERANCE = 5e-2


@dataclass
class Row:
    """A check, or one comparison of times. `ratio` is above 1 where zelith is the faster."""

    variant: str = ""
    error: float | None = None
    tolerance: float = 0.0
    zelith_ms: float | None = None
    rate: str = ""
    peer: str = ""
    peer_ms: float | None = None
    ratio: float | None = None
    target: float | None = None
    failure: str = ""
    remark: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    section: str = ""
    name: str = ""

    @property
    def verdict(self) -> str:
        if self.failure:
            return "FAILED"
        if self.error is not None and not self.error <= self.tolerance:
            return "WRONG"
        if self.ratio is None or self.target is None:
            return "ok"
        return "met" if self.ratio >= self.target else "MISSED"

    def line(self) -> str:
        def shown(value: float | None, style: str) -> str:
            return "" if value is None else format(value, style)

        text = f"{self.verdict:6} {self.name + self.variant:38} {shown(self.error, '.0e'):5}"
        if self.zelith_ms is not None:
            text += f" {self.zelith_ms:8.3f} {self.rate:>9} {shown(self.peer_ms, '.3f'):>8} {self.peer:7}"
            text += f" {shown(self.ratio, '.2f'):>5} {shown(self.target, '.2f'):>6}"
        return f"{text} {self.remark}{' '.join(self.failure.split())[-200:]}".rstrip()


def host_failure(report: dict[str, Any]) -> str:
    """A row's failure, if zelith's report says that some of the work ran on the host."""
    return f"on the host: {report['host_ops']}" if report["host_ops"] else ""


HEADING = f"{'':6} {'case':38} error       ms      rate  peer ms peer    ratio target"


class Results:
    def __init__(self, path: Path, only: str, machine: str) -> None:
        self.path, self.only, self.machine = path, re.compile(only), machine
        self.rows: list[Row] = []
        self.start = time.monotonic()
        self.lock = threading.Lock()

    def wants(self, name: str) -> bool:
        return self.only.search(name) is not None

    def attempt(self, section: str, name: str, case: Callable[[], list[Row]]) -> None:
        """Runs one case. Whatever goes wrong in it becomes a row."""
        if not self.wants(name):
            return
        try:
            rows = case()
        except Exception as error:  # noqa: BLE001 - one case must not stop the rest
            rows = [Row(failure=str(error) or repr(error), details={"traceback": traceback.format_exc()})]
        with self.lock:
            for row in rows:
                row.section, row.name = section, name
                print(f"[{time.monotonic() - self.start:4.0f} s] {row.line()}", flush=True)
            self.rows += rows
            records = [{"verdict": row.verdict, **asdict(row)} for row in self.rows]
            self.path.write_text(json.dumps({"version": 1, "machine": self.machine, "rows": records}, indent=1))

    def print_table(self, sections: list[str]) -> None:
        print(f"\n{self.machine}; {time.monotonic() - self.start:.0f} s; details in {self.path}\n{HEADING}")
        for row in sorted(self.rows, key=lambda row: sections.index(row.section)):
            print(row.line())

    def any_failed(self) -> bool:
        return not self.rows or any(row.verdict in ("FAILED", "WRONG") for row in self.rows)
