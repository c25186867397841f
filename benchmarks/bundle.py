"""Starting the bundle's programs on the bridge, and the peers that they are timed beside."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from kernel_times import print_tuning
from worker import Message, Worker, end

VALIDATION = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION", "ZEL_ENABLE_BASIC_LEAK_CHECKER"]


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

    def pytorch_peer(self, script: str) -> Worker:
        """A worker that runs this script of the benchmarks' folder."""
        return self.worker([sys.executable, Path(__file__).with_name(script)], os.environ | {"OMP_NUM_THREADS": "4"})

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

    def answers(self, example: str, request: Message, folder: Path) -> list[Message]:
        """The lines of JSON that an example prints on `native`, given `request` as its argument."""
        printed = self.run("native", [self.program(example), json.dumps(request)], folder, [0], validate=False)
        return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]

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
