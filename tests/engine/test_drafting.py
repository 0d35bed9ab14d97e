from collections import Counter
from itertools import product

import numpy as np

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine.drafter import Drafter
from stoker.engine.tokens import pack
from tests.engine.fakes import VOCABULARY, Rewindable, Rig, logits_after, noise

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
    results = Rig(Rewindable(max_handles=4)).run(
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


def test_drafts_save_time_on_repetitive_text():
    job = EngineRequest(0, CYCLE, 300, CYCLING)
    drafting, plain = Rig(Rewindable()), Rig(Rewindable(), drafting=False)
    assert drafting.run(job)[0].text == plain.run(job)[0].text
    assert drafting.backend.now < 0.75 * plain.backend.now


def test_drafts_die_away_where_they_do_not_help():
    [result] = Rig(Rewindable()).run(
        EngineRequest(0, noise(200, seed=0), 1000, Sampling(temperature=50, seed=0))
    )
    dear = Rewindable()
    dear.token_seconds = dear.floor_seconds
    [on_a_slow_processor] = Rig(dear).run(
        EngineRequest(0, noise(200, seed=0), 1000, Sampling(temperature=50, seed=0))
    )
    assert (
        on_a_slow_processor.outcome.timings.drafted_tokens
        < 20
        < result.outcome.timings.drafted_tokens
    )


def test_the_longest_match_wins_over_the_latest():
    tokens = pack([1, 2, 3, 4, 50, 51, 9, 3, 4, 60, 1, 2, 3, 4])
    assert [token for token, _ in Drafter().guess(tokens)][:2] == [50, 51]


def test_a_match_must_start_on_a_token():
    assert list(Drafter().guess(pack([0x100, 0x200, 0, 7, 1, 2]))) == []
