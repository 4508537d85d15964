"""What a dated model of format 2 can do once it is opened. Its scores are checked in tests/model/test_saved.py."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import thali
from tests.links.test_time import bursts
from thali.links.record.timeline import Timeline
from thali.model import archive

DATED = Path(__file__).parents[1] / "model" / "saved" / "v2" / "LinkModel-dated.thali"

pytestmark = pytest.mark.filterwarnings("ignore:.*(already listed|self-loop):thali.DataWarning")


def test_the_contacts_that_it_is_given_bear_out_its_summaries():
    record = thali.load(DATED)._record
    timeline = record.timeline
    again = Timeline.of(record.graph, timeline.contacts, timeline.period)
    np.testing.assert_allclose(again.links, timeline.links, atol=1e-3)
    np.testing.assert_allclose(again.nodes, timeline.nodes, atol=1e-3)
    assert np.corrcoef(again.recent_activity(), timeline.recent_activity())[0, 1] > 0.99


def test_unix_times_in_their_own_unit_become_dates(monkeypatch):
    monkeypatch.setattr(archive, "upgraded", lambda tree, _: tree)
    tree, plain = archive.read_archive(DATED), thali.LinkModel()
    monkeypatch.undo()
    timeline, start, day = tree["record"]["scorer"]["evidence"]["timeline"], 1.6e12, 8.64e7
    timeline |= {"now": start + day * timeline["now"], "period": day * timeline["period"]}
    plain.__setstate__(tree | {"version": 2})
    later = bursts()[2800:2900]
    found = pickle.loads(pickle.dumps(plain)).updated(later.with_columns(time=start + day * pl.col("time")))
    expected = thali.load(DATED).updated(later)
    np.testing.assert_allclose(found.predict(0, found.nodes_[1:]), expected.predict(0, found.nodes_[1:]), atol=1e-3)
