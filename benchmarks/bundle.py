"""Starting the bundle's programs on the bridge, and talking to long-lived ones."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Message = dict[str, Any]
VALIDATION = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION", "ZEL_ENABLE_BASIC_LEAK_CHECKER"]


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if got.shape != want.shape:
        raise ValueError(f"the result has shape {got.shape}, not {want.shape}")
    want = want.astype(np.float64)
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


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


class Bundle:
    def __init__(self, folder: Path, scratch: Path, dry_run: bool, timeout: float) -> None:
        self.folder, self.scratch, self.dry_run, self.timeout = folder.resolve(), scratch, dry_run, timeout
        if not (self.folder / "libzelith_bridge.so").exists():
            sys.exit(f"{folder} is not a bundle: make one with `cargo xtask gpu-bundle {folder}`")
        self.engine = "cpu" if dry_run else "cuda"
        self.workers: list[Worker] = []
        self.measurer = self.worker([self.program("measure")], self.environment("native"))

    def program(self, name: str) -> Path:
        path = self.folder / name
        if path.exists() and not os.access(path, os.X_OK):
            path.chmod(0o755)
        return path

    def environment(self, profile: str) -> dict[str, str]:
        libraries = [str(self.folder / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
        return os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
            "ZE_ENABLE_ALT_DRIVERS": str(self.folder / "libzelith_bridge.so"),
            "ZELITH_BRIDGE": ",".join(f"{card}@{self.engine}" for card in profile.split(",")),
            "ZELITH_CACHE_DIR": str(self.new_folder()),
        }

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def worker(self, command: Sequence[str | Path], environment: dict[str, str]) -> Worker:
        worker = Worker(command, environment, self.timeout)
        self.workers.append(worker)
        return worker

    def run(
        self,
        profile: str,
        command: Sequence[str | Path],
        folder: Path,
        statuses: list[int],
        validate: bool = True,
        options: str = "",
    ) -> str:
        """Runs `command` in `folder` with empty caches, and returns all that it printed."""
        environment = self.environment(profile) | dict.fromkeys(VALIDATION if validate else [], "1")
        if options:
            environment["ZELITH_BRIDGE_OPTIONS"] = options
        log = folder / "log.txt"
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=file, stderr=file, text=True, start_new_session=True
            )
        try:
            outcome = f"status {process.wait(self.timeout)}"
        except subprocess.TimeoutExpired:
            outcome = f"still running after {self.timeout:.0f} s"
        finally:
            end(process)
        lines = log.read_text(errors="replace").splitlines()
        if any("LEAK =" in line or "validation error" in line for line in lines):
            outcome += ", and Level Zero was misused"
        # The leak checker's table would hide the lines that matter.
        printed = "\n".join(line for line in lines if "LEAK" in line or not line.lstrip().startswith("ze"))
        if outcome not in [f"status {status}" for status in statuses]:
            excerpt = printed if len(printed) < 8000 else f"{printed[:4000]}\n...\n{printed[-4000:]}"
            raise RuntimeError(f"{excerpt}\n({outcome})")
        return printed

    def measure(
        self, title: str, model: Path, inputs: dict[str, Path], also_tuned: bool, **settings: int
    ) -> Iterator[tuple[str, Message, np.ndarray]]:
        """Times a model on `native`, and then with tuning if that is asked for. For each run it yields the suffix
        of a row's name, the answer of the `measure` example, and the first output."""
        output = self.scratch / "measured.npy"
        for tune in [False, True] if also_tuned else [False]:
            reply = self.measurer.ask({"model": model, "inputs": inputs, "output": output, "tune": tune, **settings})
            print_tuning(title, reply["tuning"])
            yield " tuned" if tune else "", reply, np.load(output)

    def describe(self) -> str:
        if self.dry_run:
            return "DRY RUN on the CPU, with tiny shapes and no sanitizer: the figures mean nothing"
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        card = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()[0]
        return f"{card}; zelith {(self.folder / 'revision.txt').read_text().strip()}"

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


def print_tuning(name: str, steps: list[Message]) -> None:
    for step in steps:
        print(f"{name}: {step['name']}")
        for candidate in step["candidates"]:
            time = candidate["milliseconds"]
            print(f"  {'failed' if time is None else format(time, '.4f'):>9} {candidate['name']}", flush=True)


def print_profile(title: str, nodes: list[Message]) -> None:
    """Prints the time of each node, with the same node of all layers summed."""
    groups: dict[str, list[float]] = defaultdict(list)
    for node in nodes:
        name = "".join(character for character in node["name"] if not character.isdigit())
        groups[f"{node['operation']:10} {name[-60:]}"].append(node["milliseconds"])
    print(f"{title}: {sum(map(sum, groups.values())):.4f} ms in kernels")
    for name, times in groups.items():
        print(f"  {sum(times):9.4f} {len(times):2}x {name}", flush=True)
