"""Reading a service's settled decisions as a `Log`."""

from contextlib import closing
from typing import Any

import numpy as np

from cb_agents.interface.requests import Request
from cb_agents.logs.log import Log
from cb_agents.serialization.archive import DamagedFileError
from cb_agents.serving.database import Database
from cb_agents.serving.decision_store import DecisionStore
from cb_agents.serving.json_codec import decode_json
from cb_agents.serving.records import decode_request
from cb_core.arrays import BoolArray
from cb_core.atomic import FilePath
from cb_core.features import count_rows, is_named, is_sparse


def read_service_log(path: FilePath) -> Log:
    """Return the decisions that a service has settled in `path`. The service may be running."""
    with closing(Database(path, create=False)) as database:
        store = DecisionStore(database)
        store.check_schema()
        return create_log(store)


def is_service_file(path: FilePath) -> bool:
    # Closing a file that was opened without SQLite would release this process's locks on it.
    with closing(Database(path, create=False)) as database:
        try:
            return DecisionStore(database).has_schema()
        except DamagedFileError:
            return False


def create_log(store: DecisionStore) -> Log:
    decision_count, settled_count = store.count_decisions()
    pending_count = decision_count - settled_count
    if settled_count == 0:
        raise ValueError(
            f"{store.database.path} has no settled decision ({pending_count:,} pending); wait for "
            "reward_timeout, then call settle_expired()"
        )
    requests, outcomes = [], np.empty((settled_count, 3))
    for row, decision in enumerate(store.iterate_settled(0, settled_count)):
        requests.append(decode_request(decision.request))
        outcomes[row] = decision.action.action, decision.reward, decision.action.probability
    n_actions, stored_labels = store.read_action_space()
    labels, candidates = _fill_labels(decode_json(stored_labels)), None
    if any(request.actions is not None for request in requests):
        fixed_ids = labels or range(n_actions or 0)
        candidates = [
            list(fixed_ids) if actions is None else actions
            for actions in (r.actions for r in requests)
        ]
        n_actions, labels = max(map(count_rows, candidates)), None
    contexts = _unify_contexts([request.context for request in requests])
    masks = _stack_masks(requests, candidates, n_actions or 0)
    actions, rewards, probabilities = outcomes.T
    log = Log(
        *(contexts, actions.astype(np.int64), rewards, probabilities, n_actions),
        labels=labels,
        candidates=candidates,
        masks=masks,
    )
    log.summary += f"\nunsettled decisions left out: {pending_count:,}"
    return log


def _fill_labels(labels: list[str | None] | None) -> list[str] | None:
    """An agent that was warm-started on some of its actions has no labels for the others."""
    return [label or str(index) for index, label in enumerate(labels)] if labels else None


def _stack_masks(requests: list[Request], candidates: Any, n_actions: int) -> BoolArray | None:
    if all(request.mask is None for request in requests):
        return None
    masks = np.zeros((len(requests), n_actions), np.bool_)
    for row, request in enumerate(requests):
        count = n_actions if candidates is None else count_rows(candidates[row])
        masks[row, :count] = True if request.mask is None else request.mask
    return masks


def _unify_contexts(contexts: list[Any]) -> list[Any]:
    """An agent that ignores contexts accepts any mixture of them; a log then gets dicts."""
    forms = {_get_context_form(context) for context in contexts}
    if len(forms) == 1 or forms == {"named", "absent"}:
        return contexts
    return [_convert_to_named(context) for context in contexts]


def _get_context_form(context: Any) -> Any:
    if context is None or is_named(context):
        return "absent" if context is None else "named"
    if is_sparse(context):
        return "sparse", context.shape
    return np.shape(context)


def _convert_to_named(context: Any) -> Any:
    if context is None or is_named(context):
        return context
    if is_sparse(context):
        return {
            f"x{index}": value for index, value in zip(context.indices, context.data, strict=True)
        }
    return {f"x{index}": value for index, value in enumerate(np.ravel(context).tolist())}
