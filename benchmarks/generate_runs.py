"""Runs the programs that `generate_cpu.py` measures."""

import argparse
import json
import os
import subprocess
import sys
from typing import Any


def output_of(*command: Any, **environment: str) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done


def measure_engine(options: argparse.Namespace, request: dict[str, Any], threads: int = 1) -> list[dict[str, Any]]:
    program, argument = options.build / "examples/measure_engine", json.dumps(request | {"device": "cpu"})
    lines = output_of(program, argument, RAYON_NUM_THREADS=str(threads)).stdout.splitlines()
    return [json.loads(line) for line in lines]
