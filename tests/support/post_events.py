"""Builders of Bluesky Jetstream events."""

import json
from datetime import UTC, datetime

START_TIME = 1_740_000_000 // 3600 * 3600


def make_commit(rkey, offset=0, operation="create", did="did:plc:a", delay=0, **record):
    """Return an event received `offset` seconds after `START_TIME`, and `delay` after createdAt."""
    claimed = datetime.fromtimestamp(START_TIME + offset - delay, UTC).isoformat()
    commit = {"operation": operation, "collection": "app.bsky.feed.post", "rkey": rkey}
    if operation != "delete":
        commit["record"] = {"text": f"word{rkey}", "createdAt": claimed} | record
    time_us = (START_TIME + offset) * 10**6
    return {"did": did, "time_us": time_us, "kind": "commit", "commit": commit}


def make_account_event(offset, active, status=None, did="did:plc:a"):
    account = {"active": active, "did": did} | ({"status": status} if status else {})
    time_us = (START_TIME + offset) * 10**6
    return {"did": did, "time_us": time_us, "kind": "account", "account": account}


def format_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)
