import gc
import weakref

import pytest

import hal


def test_following_is_transitive_and_one_way():
    top, middle, bottom, other = (hal.CancelEvent() for _ in range(4))
    middle.follow(top)
    bottom.follow(other, middle)
    del middle
    gc.collect()
    assert not bottom.wait(0)
    top.set()
    assert bottom.wait(0)
    assert not other.is_set()


def test_following_an_event_that_is_set_sets_at_once():
    leader, follower, last = (hal.CancelEvent() for _ in range(3))
    last.follow(follower)
    leader.set()
    follower.follow(leader)
    assert last.is_set()


def test_long_ring_of_events_is_set_from_any_point():
    ring = [hal.CancelEvent() for _ in range(5000)]
    for index, event in enumerate(ring):
        event.follow(ring[index - 1])
    ring[17].set()
    assert all(event.is_set() for event in ring)


def test_leader_does_not_keep_its_followers():
    leader, follower = hal.CancelEvent(), hal.CancelEvent()
    follower.follow(leader)
    follower = weakref.ref(follower)
    assert follower() is None


def test_only_cancel_events_can_be_followed():
    with pytest.raises(hal.ArgumentError, match="CancelEvent"):
        hal.CancelEvent().follow(True)
