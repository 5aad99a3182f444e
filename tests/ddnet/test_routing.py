from dataclasses import replace

import numpy as np
import pytest

from deconfound.data.events import Event
from deconfound.ddnet.bias import target_modality
from deconfound.ddnet.router import fit_router
from deconfound.ddnet.routing import Policy, dictionaries_for, shares
from deconfound.ddnet.settings import MODALITIES
from deconfound.errors import InputError

IMAGE, EVENT, PLACE = range(3)


@pytest.fixture
def cued(make_store):
    """Events whose route shows in a region feature, a word of the event or a word of the place."""
    rng = np.random.default_rng(0)
    truth = np.arange(120) % 3
    events, images = [], {}
    for index, route in enumerate(truth):
        text = f"walks{index} {'hat' if route == EVENT else ''}"
        place = f"room {'clock' if route == PLACE else ''}"
        events.append(Event("train", index, text, place, str(index), before=("a",), after=("b",)))
        images[str(index)] = ([], rng.normal(size=(1, 8)) * 0.2 + 5 + (route == IMAGE))
    store = make_store(images)
    router, quality = fit_router(events[:90], store, [np.full(2, r) for r in truth[:90]], seed=0)
    return events[90:], truth[90:], store, router, quality


def test_equation_3_takes_the_highest_score_of_the_modalities_that_are_there():
    scores = np.array([[-2.0, -1.0, -3.0], [-np.inf, -9.0, -8.0], [-0.5, -1.0, -np.inf]])
    assert target_modality(scores).tolist() == [EVENT, PLACE, IMAGE]


def test_the_router_finds_a_cue_in_any_modality_of_new_events(cued):
    events, truth, store, router, quality = cued
    assert quality.accuracy == 1 > 0.5 > quality.majority
    for routing in ("learned", "reference"):
        routes = Policy(routing, MODALITIES, 0, router).routes(events, store)
        np.testing.assert_array_equal(routes, np.eye(3)[truth][:, None].repeat(3, 1))


def test_weighted_routes_are_the_routers_probabilities(cued):
    events, truth, store, router, _ = cued
    routes = Policy("weighted", MODALITIES, 0, router).routes(events, store)
    np.testing.assert_allclose(routes.sum(-1), 1, atol=1e-6)
    assert (routes > 0).all() and (routes[:, 0].argmax(-1) == truth).all()


@pytest.mark.parametrize("routing", ["learned", "weighted", "random"])
def test_a_modality_that_an_event_lacks_takes_no_part(cued, routing):
    events, _, store, router, _ = cued
    bare = [replace(event, place="", image="") for event in events]
    routes = Policy(routing, MODALITIES, 0, router).routes(bare, store)
    assert shares(routes) == {"image": 0, "event": 1, "place": 0}


def test_the_router_can_send_an_events_relations_different_ways():
    events = [Event("train", n, f"e{n}", "here", before=("a",), after=("b",)) for n in range(20)]
    router, _ = fit_router(events, None, [np.array([EVENT, PLACE])] * 20, seed=0)
    routes = Policy("learned", ("event", "place"), 0, router).sentence_routes(events[:1], None)
    assert routes[0].argmax(-1).tolist() == [EVENT, PLACE]


def test_random_routes_are_even_and_follow_the_seed_and_not_the_order():
    events = [Event("val", n, f"event {n}", "here") for n in range(300)]
    first, other = (Policy("random", ("event", "place"), seed) for seed in (0, 1))
    routes = first.routes(events, None)
    assert shares(routes) == pytest.approx({"image": 0, "event": 0.5, "place": 0.5}, abs=0.06)
    np.testing.assert_array_equal(first.routes(events[::-1], None), routes[::-1])
    assert (other.routes(events, None) != routes).any()


@pytest.mark.parametrize(
    ("routing", "route"),
    [("none", [0, 0, 0]), ("image", [1, 0, 0]), ("event", [0, 1, 0]), ("place", [0, 0, 1])],
)
def test_fixed_routings_give_every_sentence_one_route(routing, route):
    policy = Policy(routing, dictionaries_for(routing, MODALITIES), 0)
    assert policy.routes([Event("val", 0, "waves")], None).tolist() == [[route] * 3]


def test_routing_to_a_modality_that_the_data_lacks_is_refused():
    with pytest.raises(InputError, match="have no place"):
        dictionaries_for("place", ["event"])
