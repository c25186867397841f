"""The memory and time that one line of 10 MB costs `zelith embed` and `zelith generate`. Linux only.

Both use their default models, which they download if need be. The status is 1 if a peak misses its target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LINE_BYTES = 10_000_000
TARGET_MB = 300
# Each is repeated to fill the line. The last two make few tokens, so more of them must be read.
PATTERNS = {
    "English words": "the quick brown fox jumps over a lazy dog ",
    "punctuation": "!?",
    "Chinese": "敏捷的棕色狐狸跳过懒狗",
    "one word": "a",
    "spaces between words": "a" + " " * 99_999,
}


def measure(command: list[str], text: Path, error: str | None = None) -> tuple[float, float]:
    """Peak resident MB and processor seconds of a run on `text`, which must succeed or else say `error`."""
    with text.open("rb") as source, tempfile.TemporaryFile() as notes:
        child = subprocess.Popen(command, stdin=source, stdout=subprocess.DEVNULL, stderr=notes)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        notes.seek(0)
        said = notes.read().decode()
    if child.returncode != (0 if error is None else 1) or (error or "") not in said:
        sys.exit(f"{' '.join(command)} ended with status {child.returncode}:\n{said}")
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zelith", help="the path of the command")
    zelith = parser.parse_args().zelith
    embed = [zelith, "embed", "--file", "-", "--device", "cpu"]
    generate = [zelith, "generate", "-", "--device", "cpu"]
    peaks = []
    print(f"{'':24} {'embed':>18} {'generate, refusing':>20}")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "line.txt"
        text.write_text("cat " * 510)
        print("{:24} {:8.0f} MB {:4.1f} s".format("512 tokens, uncut", *measure(embed, text)), flush=True)
        for name, pattern in PATTERNS.items():
            text.write_bytes(pattern.encode() * (LINE_BYTES // len(pattern.encode())))
            embedding, refusing = measure(embed, text), measure(generate, text, "context length")
            print("{:24} {:8.0f} MB {:4.1f} s {:10.0f} MB {:4.1f} s".format(name, *embedding, *refusing), flush=True)
            peaks += [embedding[0], refusing[0]]
    print(f"The highest peak is {max(peaks):.0f} MB, and the target {TARGET_MB}.")
    sys.exit(max(peaks) >= TARGET_MB)


if __name__ == "__main__":
    main()
