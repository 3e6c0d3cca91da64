"""Searching for an order of store calls and faults that breaks an invariant.

The real code must survive the search, and each copy with one rule taken out must not.
"""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from tests.model_based import kernel, mutants, nodes
from tests.model_based.invariants import Violation
from tests.model_based.world import Move, World

# Each theme gives the odds of each part of a move. The narrow ones get deep into one kind of race.
EVERYTHING = {
    "verb": {"add": 6, "delete": 4, "reconcile": 2, "resume": 4, "deliver": 1, "lose_journal": 1}
    | {"fence": 3, "tend_claim": 2, "collect": 1}
    | {"renew": 1, "wait": 1, "end_term": 1, "expect": 1, "give_up_guesses": 1}
    | {"power_off": 2, "power_on": 1, "make_claim": 1, "delete_claim": 1, "promise": 1}
    | {"force": 1, "make_twin": 1},
    "pod": {"db": 2, "cache": 1, "web": 1, "fixed": 1, "job": 1, "vip": 1, "worker": 1, "twin": 1},
    "choice": {0: 3, 1: 2, 2: 1, 3: 1},
    "calls": {0: 2, 1: 2, 2: 3, 3: 2, 4: 1, 5: 1, 6: 1},
    "fate": {None: 8, "pause": 5, "reply lost": 2, "late": 1, "request lost": 1, "crash": 1}
    | {"slow reply": 1, "pause before reply": 2},
    "lag": {0: 2, 1: 2, 2: 2, 4: 2},
    "view_lag": {0: 4, 1: 2, 2: 1, 4: 1},
}
THEMES = {
    "everything": EVERYTHING,
    "allocation": EVERYTHING
    | {
        "verb": {"add": 5, "delete": 5, "collect": 3, "resume": 2}
        | {"reconcile": 1, "tend_claim": 1, "deliver": 1},
        "pod": {"web": 2, "fixed": 2, "cache": 1},
        "calls": {0: 1, 1: 1, 2: 4, 3: 1},
        "fate": {None: 4, "reply lost": 3, "pause": 2, "late": 1, "crash": 1},
    },
    "preemption": EVERYTHING
    | {
        "verb": {"add": 5, "delete": 4, "promise": 4, "collect": 2, "resume": 3}
        | {"delete_claim": 1, "tend_claim": 1, "reconcile": 1, "deliver": 1},
        "pod": {"web": 2, "fixed": 2, "db": 2},
    },
    "handover": EVERYTHING
    | {
        "verb": {"add": 5, "delete": 4, "resume": 2, "reconcile": 1},
        "pod": {"db": 1},
        "calls": {1: 4, 2: 1},
        "fate": {None: 4, "pause": 3, "reply lost": 2},
    },
    "fencing": EVERYTHING
    | {
        "verb": {"add": 5, "fence": 6, "power_off": 2, "power_on": 3, "resume": 2},
        "pod": {"db": 1},
        "calls": {1: 1, 2: 4},
        "fate": {None: 3, "pause": 2},
        "lag": {0: 1, 1: 4},
    },
    "leases": EVERYTHING
    | {
        "verb": {"add": 4, "renew": 8, "wait": 6, "end_term": 6, "resume": 3}
        | {"delete": 1, "reconcile": 1, "deliver": 1, "fence": 1},
        "pod": {"vip": 2, "worker": 1},
        "choice": {0: 12, 1: 2, 2: 1, 3: 1},
        "calls": {0: 6, 1: 1, 2: 1, 4: 1},
        "fate": {None: 20, "slow reply": 14, "pause before reply": 2, "pause": 2}
        | {"reply lost": 1, "late": 1, "crash": 1},
        "view_lag": {0: 1, 1: 2},
    },
    "early claims": EVERYTHING
    | {
        "verb": {"expect": 5, "add": 5, "delete": 4, "give_up_guesses": 3, "tend_claim": 3}
        | {"resume": 4, "collect": 1, "wait": 1, "reconcile": 1, "deliver": 1},
        "pod": {"job": 3, "web": 1},
        "choice": {0: 6, 1: 1},
        "calls": {0: 3, 1: 2, 2: 1, 3: 1},
    },
    "forced release": EVERYTHING
    | {
        "verb": {"add": 8, "force": 4, "expect": 4, "delete": 2, "resume": 3}
        | {"reconcile": 1, "tend_claim": 1, "collect": 1, "deliver": 1},
        "pod": {"job": 3, "web": 2, "fixed": 1, "db": 1},
        "choice": {0: 3, 1: 1},
        "fate": EVERYTHING["fate"] | {None: 24},
    },
    "a force that is cut short": EVERYTHING
    | {
        "verb": {"add": 6, "force": 4, "delete": 2, "resume": 1},
        "pod": {"fixed": 1},
        "calls": {2: 1},
        "fate": {None: 3, "pause": 2},
    },
    "twin VxNets": EVERYTHING
    | {
        "verb": {"add": 6, "delete": 5, "make_twin": 2, "resume": 4},
        "pod": {"twin": 1, "fixed": 1},
        "calls": {1: 1, 2: 2, 3: 1},
        "fate": {None: 1, "pause": 1},
        "lag": {0: 1},
    },
    "overlapping pools": EVERYTHING
    | {
        "verb": {"add": 8, "delete": 5, "make_twin": 2, "resume": 3}
        | {"force": 1, "expect": 1, "reconcile": 1, "collect": 1, "deliver": 1},
        "pod": {"twin": 3, "fixed": 2, "web": 2, "job": 1},
        "lag": {0: 1, 1: 1},
    },
    "transfer": EVERYTHING
    | {
        "verb": {"transfer": 6, "make_claim": 3, "tend_claim": 4, "add": 6, "delete": 5}
        | {"collect": 3, "resume": 4, "deliver": 1, "reconcile": 1},
        "pod": {"db": 2, "heir": 1, "web": 2, "fixed": 2},
        "calls": dict.fromkeys(range(3, 16), 1),
        "fate": EVERYTHING["fate"] | {"crash": 4},
    },
    "kept addresses": EVERYTHING
    | {
        "verb": {"add": 8, "delete": 6, "collect": 2, "resume": 3, "tend_claim": 1}
        | {"reconcile": 1, "deliver": 1, "lose_journal": 1, "power_off": 1, "power_on": 1}
        | {"fence": 1},
        "pod": {"billing": 3, "shop": 3, "pinned": 2, "allowed": 1},
    },
    "migration": EVERYTHING
    | {
        "verb": {"add": 8, "announce": 6, "migrate": 12, "delete": 2, "resume": 5, "reconcile": 2}
        | {"deliver": 1, "lose_journal": 1, "fence": 1, "force": 1, "tend_claim": 1}
        | {"renew": 2, "wait": 1, "end_term": 1, "delete_claim": 1},
        "pod": {"vm": 2, "leased-vm": 1},
        "choice": {0: 1, 1: 1},
        "calls": {0: 2, 1: 3, 2: 2, 3: 1},
        "fate": EVERYTHING["fate"] | {None: 24, "crash": 2},
        "lag": {0: 4, 1: 1, 2: 1},
    },
}
MUTANTS = {
    mutants.rule_18_bring_a_standby_to_life_at_once: "migration",
    mutants.rule_19_hand_over_to_a_standby_without_a_guest: "migration",
    mutants.rule_19_swap_the_holder_before_silencing: "migration",
    mutants.rule_20_unmute_on_the_guests_word: "migration",
    mutants.transfer_without_naming_the_heir: "transfer",
    mutants.free_an_address_without_its_rest: "kept addresses",
    mutants.let_any_workload_end_a_rest: "kept addresses",
    mutants.offer_reserved_addresses: "kept addresses",
    mutants.rule_1_undo_a_write_that_timed_out: "allocation",
    mutants.rule_2_free_on_the_word_of_a_cache: "allocation",
    mutants.rule_2_delete_without_a_precondition: "allocation",
    mutants.rule_5_take_without_comparing: "handover",
    mutants.rule_6_release_whatever_hold_there_is: "handover",
    mutants.rule_9_fence_on_evidence_from_a_cache: "fencing",
    mutants.rule_9_fence_a_later_version_than_was_judged: "fencing",
    mutants.rule_10_take_without_probing: "forced release",
    mutants.rule_10_forget_a_fence_with_its_claim: "forced release",
    mutants.rule_10_let_a_daemon_remove_a_fenced_claim: "a force that is cut short",
    mutants.rule_10_read_the_suspects_before_the_lock: "forced release",
    mutants.rule_10_heed_only_the_suspects_of_the_own_pool: "forced release",
    mutants.rule_10_offer_an_early_claim_without_reading_the_suspects: "forced release",
    mutants.lock_an_address_only_in_its_pool: "overlapping pools",
    mutants.look_at_a_twin_vxnet_only_before_the_lock: "twin VxNets",
    mutants.rule_12_count_a_lease_from_the_reply: "leases",
    mutants.rule_13_end_a_later_term_than_was_timed: "leases",
    mutants.rule_13_extend_without_taking_the_claim_again: "leases",
    mutants.discard_an_early_claim_that_a_pod_has_taken: "early claims",
    mutants.expire_a_later_version_than_was_idle: "early claims",
}
STORIES = 50
"""Every mutant fails about one story in eight or more, so hardly any seed lets one through."""
MOVES_PER_STORY = 50


@pytest.fixture(autouse=True)
def _without_kernel(monkeypatch, caplog):
    kernel.replace_kernel(monkeypatch)
    nodes.guess_eagerly(monkeypatch)
    yield
    swallowed = [each.exc_text for each in caplog.get_records("call") if each.exc_info]
    assert not swallowed, f"the daemon logged an exception that it did not expect:\n{swallowed[0]}"


def play(story):
    with tempfile.TemporaryDirectory() as directory, closing(World(Path(directory))) as world:
        try:
            for move in story:
                world.play(move)
            world.settle()
        except Exception as error:
            error.add_note("\n".join(world.trace))
            raise


def draw_move(random, theme):
    parts = THEMES[theme].items()
    return Move(**{part: random.choices([*odds], odds.values())[0] for part, odds in parts})


def search(theme, stories):
    """Stories are drawn afresh: variations of the last one would spend the budget on one race.

    A failure's note has every store call up to the fault.
    """

    @seed(5)
    @settings(max_examples=stories, phases=[Phase.generate], report_multiple_bugs=False)
    @given(st.randoms(use_true_random=True))
    def tell(random):
        play([draw_move(random, theme) for _ in range(MOVES_PER_STORY)])

    tell()


@pytest.mark.parametrize("theme", THEMES)
def test_the_invariants_survive_the_search(theme, full):
    search(theme, STORIES * (10 if full else 1))


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.__name__)
def test_the_same_search_finds_a_violation_without_the_rule(mutant, monkeypatch):
    mutant(monkeypatch)
    with pytest.raises(Violation):
        search(MUTANTS[mutant], STORIES)
