from collections import Counter
from itertools import product

import numpy as np
import pytest

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine.acceptance import AcceptanceRates
from stoker.engine.ngram import NGRAM_PRIORS, propose_ngram
from stoker.engine.tokens import pack
from tests.engine.fakes import VOCABULARY, Hybrid, Paged, Rig, Small, logits_after, noise

CYCLE = (0, 1, 2, 3, 4) * 6
CYCLING = Sampling(temperature=0, logit_bias={5: -100, 6: -100, 7: -100})


def probability(reply):
    chance = 1.0
    for at, token in enumerate(reply):
        weights = np.exp(logits_after([*CYCLE, *reply[:at]]).astype(np.float64))
        chance *= weights[token] / weights.sum()
    return chance


def test_drafting_keeps_the_sampling_distribution():
    runs = 4000
    results = Rig(Paged(max_handles=4)).run(
        *(EngineRequest(seed, CYCLE, 3, Sampling(seed=seed)) for seed in range(runs))
    )
    timings = [result.outcome.timings for result in results]
    accepted, drafted = (
        sum(t.accepted_tokens for t in timings),
        sum(t.drafted_tokens for t in timings),
    )
    assert runs / 10 < accepted < drafted - runs / 10, (
        "both accepted and rejected drafts must occur"
    )

    seen = Counter(tuple(piece.token for piece in result.pieces) for result in results)
    expected = {reply: runs * probability(reply) for reply in product(range(VOCABULARY), repeat=3)}
    cells = [(seen[reply], count) for reply, count in expected.items() if count >= 5]
    cells.append((runs - sum(seen for seen, _ in cells), runs - sum(count for _, count in cells)))
    chi_square = sum((seen - count) ** 2 / count for seen, count in cells)
    freedom = len(cells) - 1
    assert chi_square < freedom + 4 * (2 * freedom) ** 0.5


@pytest.mark.parametrize(("kind", "share"), [(Paged, 0.75), (Hybrid, 0.9)])
def test_drafts_save_time_on_repetitive_text(kind, share):
    request = EngineRequest(0, CYCLE, 300, CYCLING)
    drafting, plain = Rig(kind()), Rig(kind(), drafting=False)
    assert drafting.run(request)[0].text == plain.run(request)[0].text
    assert drafting.backend.clock.now < share * plain.backend.clock.now


def test_drafts_die_away_where_they_do_not_help():
    [result] = Rig(Paged()).run(
        EngineRequest(0, noise(200, seed=0), 1000, Sampling(temperature=50, seed=0))
    )
    dear = Paged()
    dear.token_seconds = dear.floor_seconds
    [on_a_slow_processor] = Rig(dear).run(
        EngineRequest(0, noise(200, seed=0), 1000, Sampling(temperature=50, seed=0))
    )
    assert (
        on_a_slow_processor.outcome.timings.drafted_tokens
        < 20
        < result.outcome.timings.drafted_tokens
    )


def seconds_for(requests, draft):
    rig = Rig(Paged(), draft=draft)
    return [result.text for result in rig.run(*requests)], rig.backend.clock.now


def stories(count):
    return [
        EngineRequest(n, noise(100, seed=n), 200, Sampling(temperature=0)) for n in range(count)
    ]


@pytest.mark.parametrize(("count", "most_seconds"), [(1, 2.2), (3, 4.5)])
def test_a_draft_model_saves_time_beyond_ngrams_and_changes_no_token(count, most_seconds):
    (texts, seconds), (expected, plain) = (seconds_for(stories(count), d) for d in (Small(), None))
    assert texts == expected
    assert seconds < most_seconds < 0.85 * plain


def test_the_draft_model_runs_its_sequences_in_one_batch():
    alone, together = Small(), Small()
    seconds_for(stories(1), alone)
    seconds_for(stories(3), together)
    assert together.steps < 1.5 * alone.steps


@pytest.mark.parametrize(("name", "value"), [("noise", 30), ("floor_seconds", Paged.floor_seconds)])
def test_a_draft_model_that_is_wrong_or_slow_costs_little(name, value):
    draft = Small()
    setattr(draft, name, value)
    assert seconds_for(stories(1), draft)[1] < 1.1 * seconds_for(stories(1), None)[1]


def test_the_draft_model_prefills_a_conversation_once_and_not_for_a_short_reply():
    draft, prompt = Small(), noise(1000, seed=0)
    rig = Rig(Paged(), draft=draft)
    rig.run(EngineRequest(0, prompt, 10))
    assert draft.computed <= 32  # One chunk, to time its prefill.
    rig.run(EngineRequest(1, prompt, 100))
    rig.run(EngineRequest(2, (*prompt, 1, 2), 100))
    assert 1000 < draft.computed < 2000


def ngram(tokens):
    return propose_ngram(tokens, AcceptanceRates(NGRAM_PRIORS))


def test_the_longest_match_wins_over_the_latest():
    tokens = pack([1, 2, 3, 4, 50, 51, 9, 3, 4, 60, 1, 2, 3, 4])
    assert [token for token, _ in ngram(tokens)][:2] == [50, 51]


def test_a_match_must_start_on_a_token():
    assert ngram(pack([0x100, 0x200, 0, 7, 1, 2])) == []


def test_a_sequence_that_starts_again_from_nothing_gets_no_draft_it_could_not_take_back():
    rig = Rig(Hybrid())
    rig.engine.submit(EngineRequest(0, noise(20, seed=0), 50, CYCLING))
    rig.engine.submit(EngineRequest(1, CYCLE[:20], 50, Sampling(temperature=50, seed=0)))
    rig.until(lambda: rig.backend.steps == 2)
    rig.engine._speculator.rejection_recomputes = False
    rig.engine._scheduler._preempt(rig.engine._sequences[1])
    rig.engine._kv._cache.evict_until(lambda: False)
    rig.engine._sequences[1].output.draft_tokens = lambda: [6]
    rig.run()
    assert rig.results[1].outcome.generated_tokens == 50


def test_the_draft_model_does_not_prefill_what_is_beyond_its_context():
    draft = Small(capacity=256)
    Rig(Paged(), draft=draft).run(EngineRequest(0, noise(300, seed=0), 100))
    assert not draft.computed
