"""The binary under test, set up to stream one topic into one table."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Self

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.ports import HOST, free_port, is_listening
from harness.process import Process
from harness.table import Table
from harness.topic import Topic

CHECKOUT = Path(__file__).resolve().parents[2]
# Neither UTC nor a zone that a test names, so that any use of the machine's zone shows.
ENVIRONMENT = {"TZ": "America/St_Johns", "NO_COLOR": "1"}
# Checkpoints fall on multiples of the interval since 1970, and the longest is six hours. This one's next is hours away.
DISTANT_INTERVAL = f"{max(range(300, 361), key=lambda minutes: -(time.time() - 60) % (60 * minutes))}m"
# Table settings under which only a signal, a rebalance or the end of a drain commits.
NO_TIMER = {"checkpoint": {"interval": DISTANT_INTERVAL}}


def find_binary() -> Path:
    if binary := os.environ.get("FRAZIL_BINARY"):
        return Path(binary).resolve(strict=True)
    # Naming a test target gives the dependencies the features of `cargo test`, and so reuses its build.
    targets = ["--bin", "frazil", "--test", "binary"]
    command = ["cargo", "build", "--locked", *targets, "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=CHECKOUT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    built = [Path(path) for line in lines if (path := json.loads(line).get("executable"))]
    return next(path for path in built if path.name == "frazil")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merges deeply; None removes a setting."""
    result = dict(base)
    for name, value in changes.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if both_mappings else value
    return {name: value for name, value in result.items() if value is not None}


class Worker(Process):
    """A `frazil run`, `frazil status --listen` or `frazil refresh --watch` in the background."""

    def __init__(self, command: list[str | Path], log: Path, port: int, topic: Topic) -> None:
        super().__init__(command, log, ENVIRONMENT)
        self.port = port
        self._topic = topic

    def kill(self) -> None:
        if (status := self.stop(signal.SIGKILL)) != -signal.SIGKILL:
            raise ChildProcessError(f"the worker had already exited with status {status}:\n{self.log[-4000:]}")

    def get(self, path: str) -> requests.Response:
        self.wait_until(lambda: is_listening(self.port), "the HTTP port to open")
        return requests.get(f"http://{HOST}:{self.port}{path}", timeout=30)

    def metric(self, name: str, **labels: str) -> list[float]:
        """The value of each series that has these labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]

    def state(self, table: Table) -> dict[str, Any]:
        response = self.get("/status")
        return next((entry for entry in response.json()["tables"] if entry["table"] == table.name), {})

    def wait_for_state(self, table: Table, state: str) -> None:
        self.wait_until(lambda: self.state(table).get("state") == state, f"{table.name} to be {state}")

    def wait_until_read(self) -> None:
        """For records that were sent before the worker started, since the gauge may be a moment old."""
        none_unread = [0] * self._topic.partitions
        self.wait_until(lambda: self.metric("frazil_unread_records") == none_unread, "every record to be read")

    @property
    def commits(self) -> int:
        """Counted in the log, since asking the worker would cost it CPU."""
        return self.log.count(" committed ")

    def cpu_seconds_after(self, commits: int) -> float:
        """Waits for that many commits, and reads the process's CPU clock, which Linux derives from its id."""
        self.wait_until(lambda: self.commits >= commits, f"{commits} commits", timeout=900)
        return time.clock_gettime(~self.pid << 3 | 2)

    def wait_until_committed(self, table: Table, topic: Topic | None = None) -> None:
        source = topic or self._topic
        self.wait_until(lambda: table.offsets(source) == source.end_offsets(), "every record to be committed")


class Frazil:
    """`changes` are merged into the configuration for one command; their `table` into the one table's entry."""

    def __init__(self, binary: Path, folder: Path, topic: Topic, table: Table) -> None:
        self.group = f"group-{topic.name}"
        self._binary = binary
        self._folder = folder
        self._topic = topic
        self._workers: list[Worker] = []
        self._files = 0
        self._settings: dict[str, Any] = {
            "kafka": {
                "brokers": table.catalog.servers.kafka.brokers,
                "group": self.group,
                "properties": {"session.timeout.ms": "6000", "heartbeat.interval.ms": "500"},
            },
            "catalog": table.catalog.settings,
            "table": {"table": table.name, "topic": topic.name, "checkpoint": {"interval": "1s"}},
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.stop(signal.SIGKILL)
        for number, worker in enumerate(self._workers):
            print(f"--- worker {number} in {self._folder}\n{worker.log[-3000:]}")

    def configure(self, **changes: Any) -> None:
        """Changes the configuration of all later commands."""
        self._settings = merged(self._settings, changes)

    def config_text(self, **changes: Any) -> str:
        settings = merged(self._settings, changes)
        entry = settings.pop("table")
        return yaml.safe_dump({"tables": [entry], **settings}, allow_unicode=True, sort_keys=False)

    def config_file(self, **changes: Any) -> Path:
        return self._write_config(changes)

    def run(
        self, verb: str, *arguments: str, status: int | None = 0, timeout: float = 90, **changes: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, and requires its exit status unless that is None."""
        return self.run_file(verb, self._write_config(changes), *arguments, status=status, timeout=timeout)

    def run_file(
        self, verb: str, config: Path, *arguments: str, status: int | None = 0, timeout: float = 90
    ) -> subprocess.CompletedProcess[str]:
        command = [str(self._binary), verb, str(config), *arguments]
        env = {**os.environ, **ENVIRONMENT}
        print("$", *command)
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", env=env, timeout=timeout
            )
        except subprocess.TimeoutExpired as expired:
            print((expired.stderr or b"")[-6000:].decode(errors="replace"))
            raise
        print(done.stdout[-3000:], done.stderr[-6000:], sep="")
        if status is not None and done.returncode != status:
            raise AssertionError(f"{verb} exited with {done.returncode}, not {status}:\n{done.stderr[-2000:]}")
        return done

    def drain(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run("run", "--drain", *arguments, **options)

    def status(self) -> dict[str, Any]:
        (entry,) = json.loads(self.run("status", "--json").stdout)["tables"]
        return dict(entry)

    def seek(self, position: str, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run("seek", "--table", self._settings["table"]["table"], "--to", position, *arguments, **options)

    def start(self, *arguments: str, verb: str = "run", instance: str | None = None, **changes: Any) -> Worker:
        """A worker takes over from a dead one of the same `instance` without waiting for its session to end."""
        port = free_port()
        changes = merged(changes, {"http": {"listen": f"{HOST}:{port}"}})
        if instance:
            changes = merged(changes, {"kafka": {"properties": {"group.instance.id": instance}}})
        config = self._write_config(changes)
        worker = Worker([self._binary, verb, config, *arguments], config.with_suffix(".log"), port, self._topic)
        self._workers.append(worker)
        return worker

    def listen(self, config: Path | None = None, every: str = "500ms", **changes: Any) -> Worker:
        """Starts `frazil status --listen`."""
        port = free_port()
        config = config or self._write_config(changes)
        command: list[str | Path] = [self._binary, "status", config, f"--listen={HOST}:{port}", f"--every={every}"]
        self._workers.append(Worker(command, config.with_suffix(f".{port}.log"), port, self._topic))
        return self._workers[-1]

    def _write_config(self, changes: dict[str, Any]) -> Path:
        self._files += 1
        path = self._folder / f"{self._files}.yaml"
        path.write_text(self.config_text(**changes), encoding="utf-8")
        return path
