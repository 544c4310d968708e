"""The table that holds each distinct candidate once. Decisions refer to its keys."""

import hashlib
import json
from collections.abc import Collection, Iterable

from cb_agents.serving.storage.database import Transaction

DIGEST_BYTES = 16
MAX_CACHED_CHARACTERS = 2**23  # of the candidates whose keys a worker remembers
ENTRY_OVERHEAD = 128  # the memory of a cache entry apart from its text, in bytes


class CandidateKeys:
    """Finds or allocates the keys of candidates, and caches them. Not thread-safe."""

    def __init__(self) -> None:
        self._keys: dict[str, int] = {}
        self._size = 0
        self._sweep_count: int | None = None

    def clear(self) -> None:
        """Forget all keys, as is necessary after a transaction that allocated some has failed."""
        self._keys, self._size = {}, 0

    def store_candidates(self, transaction: Transaction, texts: Iterable[str]) -> dict[str, int]:
        """Insert the new ones of `texts`, and return a mapping that has the key of each."""
        sweep_count = transaction.execute("SELECT sweep_count FROM {service}").scalar()
        if sweep_count != self._sweep_count or self._size > MAX_CACHED_CHARACTERS:
            self.clear()
            self._sweep_count = sweep_count
        missing = {_compute_digest(text): text for text in texts if text not in self._keys}
        if missing:
            transaction.execute_many(
                "INSERT INTO {candidates} (digest, candidate) VALUES (:digest, :text) "
                "ON CONFLICT (digest) DO NOTHING",
                [{"digest": digest, "text": text} for digest, text in missing.items()],
            )
            sql = "SELECT digest, key FROM {candidates} WHERE digest IN :values"
            for digest, key in transaction.select_in(sql, list(missing)):
                self._keys[missing[digest]] = key
                self._size += len(missing[digest]) + ENTRY_OVERHEAD
        return self._keys


def format_keys(texts: Iterable[str], keys: dict[str, int]) -> str:
    """Return the value of a decision's column `candidate_keys`."""
    return str([keys[text] for text in texts]).replace(" ", "")


def parse_keys(candidate_keys: str | None) -> list[int]:
    return [] if candidate_keys is None else json.loads(candidate_keys)


def read_candidates(transaction: Transaction, keys: Collection[int]) -> dict[int, str]:
    sql = "SELECT key, candidate FROM {candidates} WHERE key IN :values"
    return {row.key: row.candidate for row in transaction.select_in(sql, list(keys))}


def _compute_digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()
