"""`zelith serve` over HTTP, with random Q4_K_M weights at the 3B shape. It needs only the standard library."""

from __future__ import annotations

import http.client
import json
import random
import statistics
import string
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from results import Results, Row
from worker import Message

if TYPE_CHECKING:
    from bundle import Bundle

MODEL = "model.gguf"
CONTEXT, ROUNDS = 32768, 3
STREAMS_TARGET, TURNS_TARGET = 0.9, 5.0


def words(tokens: int) -> str:
    """The model's tokenizer takes a byte at a time. No two texts start alike, so none is in the cache."""
    return "".join(random.choices(string.ascii_letters, k=tokens))


class Serving:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.folder, self.address = bundle, bundle.new_folder(), ""
        self.streams, self.prompt, self.steps, self.chat = (4, 16, 24, 300) if bundle.dry_run else (16, 128, 384, 4000)
        self.context = 1024 if bundle.dry_run else CONTEXT
        self.engine_ms = 0.0

    def engine_alone(self) -> list[Row]:
        """This writes the model too."""
        request: Message = {"model": MODEL, "random": "tiny" if self.bundle.dry_run else "3B", "context": self.context}
        request |= {"decodes": [[self.streams, self.prompt]], "steps": self.steps}
        (reply,) = (it for it in self.bundle.answers("measure_engine", request, self.folder) if "sampling_ms" in it)
        self.engine_ms = reply["milliseconds"]
        remark = f"{reply['sampling_ms']:.2f} ms of a step is sampling"
        return [Row(zelith_ms=self.engine_ms, rate=f"{reply['tokens_per_second']:.0f} t/s", remark=remark)]

    @contextmanager
    def server(self) -> Iterator[None]:
        command = [str(self.bundle.program("zelith")), "serve", "--model", MODEL, "--device", "gpu", "--listen", "0"]
        command += ["--sysman", "off", f"--sessions={self.streams}", f"--context={self.context}"]
        log, deadline = self.folder / "serve.txt", time.monotonic() + self.bundle.timeout
        with log.open("w") as file:
            process = subprocess.Popen(command, cwd=self.folder, env=self.bundle.environment("native"), stderr=file)
        try:
            while "/v1\n" not in (said := log.read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start: {said}")
                time.sleep(0.1)
            self.address = said.split("serving http://")[1].split("/v1")[0]
            yield
        finally:
            process.kill()
            process.wait()

    def stream(self, path: str, request: Message) -> tuple[list[float], list[Message]]:
        """When the request was sent and when each event came, and the events."""
        body = request | {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
        with closing(http.client.HTTPConnection(self.address, timeout=self.bundle.timeout)) as connection:
            times, lines = [time.perf_counter()], []
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            for line in response:
                if line.startswith((b"data: {", b"{")):
                    times.append(time.perf_counter())
                    lines.append(line)
        events = [json.loads(line.removeprefix(b"data: ")) for line in lines]
        if response.status != 200 or events[-1]["usage"]["completion_tokens"] != request["max_tokens"]:
            raise RuntimeError(f"the answer was cut short: {events[-1]}")
        return times, events

    def step_ms(self, sampling: Message) -> float:
        """Counts the tokens that arrive while every stream runs. One that completes no character is missed."""
        requests = [{"prompt": words(self.prompt), "max_tokens": self.steps} | sampling for _ in range(self.streams)]
        with ThreadPoolExecutor(self.streams) as pool:
            arrivals = [times[1:-1] for times, _ in pool.map(partial(self.stream, "/v1/completions"), requests)]
        start, end = max(times[0] for times in arrivals), min(times[-1] for times in arrivals)
        tokens = sum(start < at <= end for times in arrivals for at in times)
        return (end - start) * 1e3 * self.streams / tokens

    def many_streams(self) -> list[Row]:
        rows = []
        for variant, sampling in [("", {"temperature": 0.0}), (" top-p", {"temperature": 0.8, "top_p": 0.95})]:
            # The first round builds kernels.
            ms = statistics.median([self.step_ms(sampling) for _ in range(1 + ROUNDS)][1:])
            row = Row(variant, zelith_ms=ms, rate=f"{self.streams / ms * 1e3:.0f} t/s", peer="engine")
            row.peer_ms, row.ratio, row.target = (
                self.engine_ms,
                self.engine_ms / ms,
                None if variant else STREAMS_TARGET,
            )
            rows.append(row)
        return rows

    def two_turns(self) -> tuple[float, float, Message]:
        """The milliseconds to the first token of each, and the second's usage."""
        messages, waits = [], []
        for question in [words(self.chat), words(24)]:
            messages.append({"role": "user", "content": question})
            times, events = self.stream("/v1/chat/completions", {"messages": messages, "max_tokens": 8})
            answer = "".join(choice["delta"].get("content", "") for event in events for choice in event["choices"])
            messages.append({"role": "assistant", "content": answer})
            waits.append((times[1] - times[0]) * 1e3)
        return waits[0], waits[1], events[-1]["usage"]

    def second_turn(self) -> list[Row]:
        firsts, seconds, usages = zip(*[self.two_turns() for _ in range(1 + ROUNDS)][1:], strict=True)
        first, second, usage = statistics.median(firsts), statistics.median(seconds), usages[-1]
        remark = f"{usage['prompt_tokens_details']['cached_tokens']} of {usage['prompt_tokens']} tokens were cached"
        row = Row(zelith_ms=second, peer="first", peer_ms=first, ratio=first / second, target=TURNS_TARGET)
        row.remark = remark
        return [row]

    def over_http(self) -> list[Row]:
        rows = self.engine_alone()
        with self.server():
            for name, case in [(f" {self.streams} streams", self.many_streams), (" second turn", self.second_turn)]:
                for row in case():
                    row.variant = name + row.variant
                    rows.append(row)
        rows[0].variant = " engine alone"
        return rows


def measure(bundle: Bundle, results: Results) -> None:
    results.attempt("serve", "serve 3B", Serving(bundle).over_http)
