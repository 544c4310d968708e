"""Conversion of requests and actions to and from their stored form."""

from typing import Any

import numpy as np

from cb_agents.interface.action import Action
from cb_agents.interface.requests import Request
from cb_agents.serving.decision_store import StoredAction, StoredRequest
from cb_agents.serving.json_codec import decode_json, encode_json
from cb_core.features import Candidate, parse_candidates, validate_candidates


def encode_request(request: Request) -> StoredRequest:
    return StoredRequest(
        encode_json("context", request.context),
        encode_json("actions", request.actions),
        None if request.mask is None else encode_json("mask", request.mask.tolist()),
    )


def decode_request(stored: StoredRequest) -> Request:
    actions = decode_json(stored.candidates)
    candidates = None if actions is None else parse_candidates(actions)
    return Request(decode_json(stored.context), candidates, _decode_mask(stored))


def _decode_mask(stored: StoredRequest) -> Any:
    return None if stored.mask is None else np.array(decode_json(stored.mask), np.bool_)


def encode_action(action: Action) -> StoredAction:
    """Named features of the chosen candidate are stored, so that learning decodes no others."""
    action_id, features = action.candidate or (action.id, None)
    return StoredAction(
        int(action),
        action.probability,
        encode_json("the action's id", action_id),
        encode_json("actions", features) if isinstance(features, dict) else None,
        encode_json("the action's sampling_state", action.sampling_state),
    )


def decode_action(stored: StoredAction, request: StoredRequest) -> Action:
    """Return an action that carries all that `observe` needs, as the one from `act` did."""
    action_id, candidate = decode_json(stored.action_id), None
    if stored.candidate_features is not None:
        candidate = Candidate(action_id, decode_json(stored.candidate_features))
    elif request.candidates is not None:
        candidate = get_candidate(decode_json(request.candidates), stored.action)
    return Action(
        stored.action,
        stored.probability,
        id=action_id,
        candidate=candidate,
        mask=_decode_mask(request),
        sampling_state=decode_json(stored.sampling_state),
    )


def get_candidate(candidates: Any, index: int) -> Candidate:
    return validate_candidates(candidates).get_candidate(index)
