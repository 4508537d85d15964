from polars.testing import assert_frame_equal

import thali
from thali.data import samples


def test_a_cluster_gives_the_same_model_and_lists(two_nodes):
    log = samples.made_up_events(40)
    here, there = thali.EventModel().fit(log), thali.EventModel().fit(log, cluster=two_nodes.address)
    assert_frame_equal(there.recommend(there.users_, cluster=two_nodes.address), here.recommend(here.users_))
