"""`cpu.py scaling`: the graph compiler's time and memory, up to 100,000 nodes."""

import json
import os
import subprocess
import sys


def measure(program: str) -> None:
    """`program` is the example `large_graph`."""
    print("graph    nodes  steps  CPU s  µs/node  peak MiB  arena/live peak")
    for kind in ["chain", "layers", "wide"]:
        for nodes in [12_500, 25_000, 50_000, 100_000]:
            environment = os.environ | {"RAYON_NUM_THREADS": "1"}
            with subprocess.Popen([program, kind, str(nodes)], env=environment, stdout=subprocess.PIPE) as child:
                answer = child.stdout.read() if child.stdout else b""
                _, status, usage = os.wait4(child.pid, 0)
            if status != 0:
                sys.exit(f"{program} failed")
            reply, seconds = json.loads(answer), usage.ru_utime + usage.ru_stime
            memory = f"{usage.ru_maxrss / 1024:9.0f} {reply['arena_over_live_peak']:16.2f}"
            print(f"{kind:6} {nodes:7} {reply['steps']:6} {seconds:6.2f} {seconds / nodes * 1e6:8.1f} {memory}")
