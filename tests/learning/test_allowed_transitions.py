"""`allowed` in its three forms. Schemes are checked against regular expressions for whole sentences."""

import itertools
import re

import numpy as np
import pytest

from dualmrf.learning.allowed import allowed_transitions

GRAMMARS = {
    "BIO": ("BI", r"(O |B-(\w) (I-\2 )*)*"),
    "iob1": ("BI", r"(O |I-(\w) ([IB]-\2 )*)*"),
    "BIOES": ("BIES", r"(O |S-\w |B-(\w) (I-\2 )*E-\2 )*"),
    "BILOU": ("BILU", r"(O |U-\w |B-(\w) (I-\2 )*L-\2 )*"),
    "BMES": ("BMES", r"(O |S-\w |B-(\w) (M-\2 )*E-\2 )*"),
}


@pytest.mark.parametrize("scheme", GRAMMARS)
def test_a_scheme_allows_just_the_well_formed_sentences(scheme):
    letters, grammar = GRAMMARS[scheme]
    tags = ["O"] + [f"{letter}-{kind}" for letter in letters for kind in "xy"]
    start, transitions, end = allowed_transitions(scheme, tags)
    for length in 1, 2, 3:
        for path in itertools.product(range(len(tags)), repeat=length):
            is_allowed = start[path[0]] and end[path[-1]] and transitions[path[:-1], path[1:]].all()
            assert is_allowed == bool(re.fullmatch(grammar, "".join(f"{tags[at]} " for at in path)))


def test_pairs_and_matrices_agree():
    tags = ["B", "I", "O"]
    wanted = allowed_transitions("BIO", tags)
    pairs = [(tags[a], tags[b]) for a, b in np.argwhere(wanted.transitions)]
    padded = np.ones((5, 5), int)
    padded[:3, :3], padded[3, :3] = wanted.transitions, wanted.start
    for given in [*pairs, (None, "B"), (None, "O")], padded, padded.astype(bool).tolist():
        assert all(map(np.array_equal, allowed_transitions(given, tags), wanted))
    for given in set(pairs), np.array(pairs), wanted.transitions:
        found = allowed_transitions(given, tags)
        assert np.array_equal(found.transitions, wanted.transitions) and found.start.all() and found.end.all()
    assert allowed_transitions([(0, 1), (1, 1)], range(2)).transitions.tolist() == [[0, 1], [0, 1]]
    assert allowed_transitions([("B", "I"), ("B", "X")], tags, skips_unknown=True).transitions.sum() == 1


@pytest.mark.parametrize(
    ("allowed", "classes", "message"),
    [
        ("BIO", [0, 1], "names"),
        ("BIO", ["B-x", "E-x"], "'E-x' does not fit"),
        ("BIO", ["NN", "VB"], "'NN' does not fit"),
        ("IOB", ["B", "I"], "IOB1 or IOB2"),
        ([[0, 1], [1, 1]], [0, 1], "a matrix or two pairs"),
        (np.ones((3, 3), bool), [0, 1], "shape"),
        (np.full((3, 3), -np.inf), [0, 1, 2], "only True and False"),
        ([(0, 5), (0, 1), (1, 1)], [0, 1], "names 5"),
        (["ab", "ba"], ["a", "b"], "list of pairs"),
    ],
)
def test_what_does_not_fit_is_refused(allowed, classes, message):
    with pytest.raises(ValueError, match=message):
        allowed_transitions(allowed, classes)
