"""Images are encoded once, and in pieces. Time here is the fake's own, so these tests are exact."""

from itertools import count, islice, pairwise

import pytest

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from tests.engine.fakes import DAMAGED, KINDS, Paged, Rig, noise, span

GREEDY = Sampling(temperature=0)
PLAIN_STEP = Paged.floor_seconds + Paged.token_seconds


def asking(number, digest=b"cat", *, before=10, length=200, after=(1,), **fields):
    prompt = noise(before, seed=before) + (0,) * length + after
    media = (span(before, length, digest),)
    return EngineRequest(number, prompt, 3, GREEDY, media=media, **fields)


def roomy(**limits):
    return Rig(Paged(capacity=16384, batch_tokens=256, media_tokens=2000, **limits), drafting=False)


@pytest.mark.parametrize("kind", KINDS)
def test_an_image_is_encoded_once_for_all_choices_turns_and_places(kind):
    rig = Rig(kind())
    rig.run(asking(0), asking(1), asking(2, before=20))
    rig.run(asking(3, after=(1, 2, 3)), asking(4, before=30))
    assert rig.backend.encoded == [b"cat"]


def test_a_cached_prefix_spares_an_image_whose_embeddings_are_gone():
    rig = Rig(Paged(media_tokens=200))
    for number, digest in enumerate([b"cat", b"dog", b"cat"]):
        [result] = rig.run(asking(number, digest, after=(1, number)))
    assert rig.backend.encoded == [b"cat", b"dog"]
    assert result.outcome.cached_tokens == 211


def test_embeddings_are_not_shared_between_salts():
    rig = roomy()
    rig.run(asking(0, cache_salt="one"), asking(1, cache_salt="other"))
    assert rig.backend.encoded == [b"cat", b"cat"]


def test_images_that_do_not_fit_together_are_each_encoded_once():
    rig, digests = Rig(Paged(media_tokens=200, batch_tokens=16)), [b"a", b"b", b"c"]
    rig.run(*(asking(number, digest) for number, digest in enumerate(digests)))
    assert sorted(rig.backend.encoded) == digests


def test_a_chat_keeps_short_gaps_and_a_quarter_of_its_speed_behind_a_large_image():
    rig = roomy()
    rig.engine.submit(EngineRequest(0, noise(100, seed=0), 4000, GREEDY))
    rig.until(lambda: len(rig.results[0].times) == 10)
    rig.engine.submit(asking(1, length=2000))
    rig.until(lambda: rig.backend.encoded)
    times = rig.results[0].times[9:]
    assert times[-1] - times[0] > 10
    assert max(later - earlier for earlier, later in pairwise(times)) < 0.3
    assert 0.25 <= (len(times) - 1) * PLAIN_STEP / (times[-1] - times[0]) < 0.4


def test_a_prompt_of_text_does_not_wait_for_an_image_nor_the_image_for_it():
    rig = roomy()
    rig.engine.submit(asking(0, length=2000))
    rig.until(lambda: rig.backend.encodings)
    rig.engine.submit(EngineRequest(1, noise(600, seed=1), 1))
    rig.until(lambda: rig.results[1].outcome)
    assert not rig.backend.encoded
    rig.engine.submit(EngineRequest(2, noise(12000, seed=2), 1))
    rig.until(lambda: rig.backend.encoded)
    assert not rig.results[2].outcome


def tiled(number, tiles):
    media = (span(10 + 66 * at, 64, f"{number} {at}".encode()) for at in range(tiles))
    return EngineRequest(number, noise(15 + 66 * tiles, seed=number), 1, media=tuple(media))


@pytest.mark.parametrize("clients", [1, 2, 3])
def test_a_stream_of_small_images_does_not_starve_a_large_one(clients):
    rig, numbers, others = roomy(), count(1), []
    rig.engine.submit(tiled(0, 17))
    while not rig.results[0].outcome:
        others = [each for each in others if not rig.results[each].outcome]
        for number in islice(numbers, clients - len(others)):
            assert number <= 17 * 4
            others.append(number)
            rig.engine.submit(tiled(number, 1))
        rig.step()


def test_the_text_before_an_image_is_ready_for_others_while_that_is_encoded():
    rig = roomy()
    rig.engine.submit(asking(0, before=300, length=2000))
    rig.engine.submit(EngineRequest(1, (*noise(300, seed=300), 1), 1))
    rig.until(lambda: rig.results[1].outcome)
    assert rig.results[1].outcome.cached_tokens == 300
    assert not rig.backend.encoded


def test_a_hang_up_stops_the_encoding_and_a_retry_takes_it_up():
    rig = roomy()
    rig.engine.submit(asking(0, length=2000))
    rig.until(lambda: rig.backend.clock.now > 5)
    rig.engine.cancel(0)
    assert rig.engine.idle
    rig.run(asking(1, length=2000))
    assert (rig.backend.encodings, rig.backend.encoded) == (1, [b"cat"])


def test_an_image_that_fails_ends_only_its_own_request():
    bad, good = roomy().run(asking(0, DAMAGED, before=0), asking(1))
    assert "damaged" in str(bad.outcome.failure)
    assert (good.outcome.failure, good.outcome.generated_tokens) == (None, 3)


def test_encoding_counts_as_time_spent_on_the_prompt():
    [result] = roomy().run(asking(0, before=0))
    assert result.outcome.timings.queue_seconds == 0
    assert result.outcome.timings.prompt_seconds > 20 * Paged.piece_seconds
