"""A directory of finished runs, one file per run."""

import hashlib
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cb_agents.evaluation.comparison import Comparison
from cb_agents.evaluation.result import Result, RunMetadata
from cb_agents.evaluation.run import Run
from cb_agents.evaluation.sources import PROJECT_PACKAGES, SourceDigests, get_library_digest
from cb_agents.serialization.archive import ArchiveFormat, Arrays, Header
from cb_core.atomic import FilePath

# File keys, by field name. A renamed field keeps its key; a changed key requires a migration.
METADATA_KEYS = {
    "agent": "agent_label",
    "env": "environment_label",
    "against": "comparator",
    "action_count": "action_count",
    "is_exact": "exact_oracle",
    "is_adaptive": "adaptive_environment",
}
RUN_KEYS = {"seed": "seed", "bound_type": "bound_type", "why_no_regret": "no_regret_reason"}
CURVE_KEYS = {
    "rounds": "checkpoints",
    "reward": "agent_reward",
    "best_policy_reward": "best_policy_reward",
    "best_action_reward": "best_action_reward",
    "pseudo_regret": "pseudo_regret",
    "bound": "regret_bound",
}


def _migrate_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 used the field names of release 0.1.0, and recorded no sources or time."""
    setting, run = header["setting"], header["run"]
    header = {
        "agent_label": setting["agent"],
        "environment_label": setting["env"],
        "comparator": setting["against"],
        "action_count": setting["n_actions"],
        "exact_oracle": setting["exact"],
        "adaptive_environment": setting["adaptive"],
        "seed": run["seed"],
        "bound_type": run["bound_holds"],
        "no_regret_reason": run["why_no_regret"],
        "sources": {},
        "timestamp": 0.0,
    }
    renamed_keys = {
        "rounds": "checkpoints",
        "reward": "agent_reward",
        "best_reward": "best_policy_reward",
        "ceiling": "best_action_reward",
        "bound": "regret_bound",
    }
    return header, {renamed_keys.get(key, key): array for key, array in arrays.items()}


RUN_FORMAT = ArchiveFormat("stored run", (_migrate_version_1,))


class StoredRun(NamedTuple):
    metadata: RunMetadata
    run: Run
    sources: SourceDigests  # of the user's modules in the process that computed the run
    timestamp: float


def create_run_key(problem_digest: str, agent_digest: str, seed: int) -> str:
    """Return a key that also covers this library's code. One result's keys share their prefix."""
    digests = [*map(get_library_digest, (*PROJECT_PACKAGES, "numpy")), problem_digest, agent_digest]
    return f"{hashlib.sha256(repr(digests).encode()).hexdigest()[:32]}-{seed}"


class RunStore:
    def __init__(self, directory: FilePath) -> None:
        self.directory = Path(directory).expanduser()

    def __contains__(self, key: str) -> bool:
        return self._get_path(key).exists()

    def list_keys(self) -> list[str]:
        return sorted(path.stem.removeprefix("run-") for path in self.directory.glob("run-*.npz"))

    def write_run(self, key: str, metadata: RunMetadata, run: Run, sources: SourceDigests) -> None:
        header = {name: getattr(metadata, field) for field, name in METADATA_KEYS.items()}
        header |= {name: getattr(run, field) for field, name in RUN_KEYS.items()}
        header |= {"sources": sources, "timestamp": time.time()}
        curves = {name: getattr(run, field) for field, name in CURVE_KEYS.items()}
        arrays = {name: curve for name, curve in curves.items() if curve is not None}
        RUN_FORMAT.write(self._get_path(key), header, arrays)

    def read_run(self, key: str) -> StoredRun:
        path = self._get_path(key)
        header, arrays = RUN_FORMAT.read(path)
        with RUN_FORMAT.translate_errors(path):
            metadata = RunMetadata(**{field: header[name] for field, name in METADATA_KEYS.items()})
            fields = {field: header[name] for field, name in RUN_KEYS.items()}
            fields |= {field: arrays[name] for field, name in CURVE_KEYS.items() if name in arrays}
            return StoredRun(metadata, Run(**fields), header["sources"], header["timestamp"])

    def _get_path(self, key: str) -> Path:
        return self.directory / f"run-{key}.npz"


def read_store(directory: FilePath) -> Comparison:
    """Return all the runs that `compare` has stored in a directory, with their original labels.

    If a later sweep stored a different result with the same labels and horizon, the agent label of
    the earlier result gets the suffix " (earlier 1)", " (earlier 2)" and so on, newest first.

    Args:
        directory: the `store` of `compare`.
    """
    store = RunStore(directory)
    groups: dict[str, list[StoredRun]] = {}
    for key in store.list_keys():
        groups.setdefault(key.partition("-")[0], []).append(store.read_run(key))
    if not groups:
        raise ValueError(f"directory {directory} contains no stored runs")
    versions = [version for group in groups.values() for version in _split_by_sources(group)]
    versions.sort(key=lambda version: -version[0].timestamp)
    results = _create_results(versions)
    return Comparison(sorted(results, key=lambda result: (result.env, result.agent)), [])


def _split_by_sources(group: list[StoredRun]) -> list[list[StoredRun]]:
    """Separate the seeds that ran with different versions of a user's module, newest first."""
    versions: list[list[StoredRun]] = []
    file_digests: SourceDigests = {}
    for stored in sorted(group, key=lambda stored: -stored.timestamp):
        digests = {name: digest.partition("-")[0] for name, digest in stored.sources.items()}
        has_conflict = any(
            file_digests.get(name, digest) != digest for name, digest in digests.items()
        )
        if has_conflict or not versions:
            versions.append([])
            file_digests = {}
        versions[-1].append(stored)
        file_digests |= digests
    return versions


def _create_results(versions: list[list[StoredRun]]) -> list[Result]:
    """Create a result from each list of runs. Both levels are ordered newest first."""
    results = []
    newest_timestamps: dict[tuple[str, str, int], float] = {}
    earlier_counts = Counter[tuple[str, str, int]]()
    for version in versions:
        metadata, run, _, timestamp = version[0]
        identity = metadata.agent, metadata.env, int(run.rounds[-1])
        if timestamp < newest_timestamps.setdefault(identity, timestamp):
            earlier_counts[identity] += 1
            label = f"{metadata.agent} (earlier {earlier_counts[identity]})"
            metadata = metadata._replace(agent=label)
        runs = sorted((stored.run for stored in version), key=lambda run: run.seed or 0)
        results.append(Result(metadata, runs))
    return results
