"""Made-up figures of a busy shop, in the shape of `/dashboard`, with every kind of row that it can have."""

import datetime
import math

NOW = datetime.datetime(2026, 3, 10, 14, tzinfo=datetime.UTC)


def _ago(hours):
    return (NOW - datetime.timedelta(hours=hours)).isoformat()


def _rates(shown, clicks, orders):
    return {
        "shown": shown,
        "clicks": clicks,
        "orders": orders,
        "click_rate": clicks / shown,
        "order_rate": orders / shown,
    }


def _variant(name, users, value, lift=None, low=None, high=None):
    counts = {"users": users, "lists": 3 * users, "clicks": users // 2, "conversions": users // 9}
    return {"variant": name, **counts, "value_per_user": value, "lift": lift, "low": low, "high": high}


def dashboard(label="home: Buy again"):
    waves = [1.2 + math.sin(hour / 3.8) for hour in range(25)]
    events = {
        kind: [round(size * wave) for wave in waves] for kind, size in [("view", 900), (label, 170), ("purchase", 60)]
    }
    variants = [
        _variant("control", 4210, 5.12),
        _variant(label, 4188, 5.71, 0.115, 0.032, 0.204),
        _variant("popular", 4230, 4.9, -0.043, -0.12, 0.04),
    ]
    experiment = {
        "started_at": _ago(300),
        "stopped_at": None,
        "status": "running",
        "metric": "value_per_user",
        "split_ok": True,
    }
    refit = {"at": _ago(2), "source": "refit", "status": "accepted", "generation": 3, "reason": None, "seconds": 41.0}
    return {
        "span": 86_400,
        "step": 3600,
        "times": [_ago(hour) for hour in range(24, -1, -1)],
        "events": [{"kind": kind, "total": sum(counts), "counts": counts} for kind, counts in events.items()],
        "totals": {
            "events": sum(map(sum, events.values())),
            "lists": 9100,
            "value": 18_204.5,
            **_rates(91_000, 3900, 700),
        },
        "lists": [
            {"list": label, "lists": 6000, "value": 15_000.0, **_rates(60_000, 3000, 600)},
            {"list": "similar", "lists": 3100, "value": 3204.5, **_rates(31_000, 900, 100)},
        ],
        "slots": [{"slot": slot, **_rates(9100, 1300 // slot, 240 // slot)} for slot in range(1, 11)],
        "coverage": {"items": 3900, "shown": 1560, "share": 0.4, "new_items": 20, "new_shown": 13, "new_share": 0.65},
        "model": {"generation": 3, "age": 7200, "refit": {"status": "accepted"}},
        "refits": [
            refit,
            refit | {"at": _ago(8), "status": "declined", "reason": "It did worse on the latest events."},
        ],
        "experiments": [
            experiment | {"name": label, "summary": f"{label} wins, by 11.5%.", "results": variants},
            experiment
            | {"name": "variety", "status": "stopped", "stopped_at": _ago(290), "split_ok": False}
            | {
                "summary": "The split is not as it was set.",
                "results": [_variant("control", 40, 4.0), _variant("varied", 9, 3.0)],
            },
        ],
    }
