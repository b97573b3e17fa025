"""Records from benches/workloads/generate."""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator

from harness.frazil import CHECKOUT


class Workload:
    def __init__(self, name: str, **options: int | str) -> None:
        # What the table must hold; known once the records have been read.
        self.expected: dict[str, int] = {}
        arguments = [f"--{option}={value}" for option, value in options.items()]
        self._command = [sys.executable, str(CHECKOUT / "benches/workloads/generate"), name, *arguments]

    def __iter__(self) -> Iterator[tuple[bytes | None, bytes | None]]:
        with subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as generator:
            assert generator.stdout
            assert generator.stderr
            for line in generator.stdout:
                key, _, value = line.removesuffix(b"\n").partition(b"\t")
                yield key or None, value or None
            self.expected = json.loads(generator.stderr.readlines()[-1])


def repeated_logs(total_bytes: float = float("inf"), distinct: int = 20_000) -> Iterator[tuple[None, bytes]]:
    """A backlog that costs little to make. It repeats too seldom for a Kafka batch to compress the better for it."""
    for value in itertools.cycle([value for _, value in Workload("logs", records=distinct) if value]):
        if total_bytes <= 0:
            return
        total_bytes -= len(value)
        yield None, value
