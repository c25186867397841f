"""Prints the times of kernels that `--tune` and `--profile` ask for."""

from collections import defaultdict

from worker import Message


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
