import pytest

from gpuvis.io.spelling import similar_spellings


@pytest.mark.parametrize(
    "pair",
    [
        ("Cup", "cup"),
        ("cup", "cup "),
        ("cup", "cups"),
        ("box", "boxes"),
        ("hex bolt", "hex_bolt"),
        ("hex-bolt", "hexbolt"),
        ("cafe", "café"),
        ("cafe\u0301", "café"),
        ("washer", "wahser"),
        ("washer", "washr"),
        ("aple", "apple"),
        ("M6 washer", "m6-washers"),
    ],
)
def test_two_spellings_of_one_name_are_a_pair(pair):
    assert similar_spellings([*pair, "key"]) == [tuple(sorted(pair))]


def test_different_names_are_not():
    labels = ["a", "A", "horse", "house", "car", "cat", "cart", "1.5", "15", "+", "-", "A+", "A-"]
    labels += ["character01", "character02", "size-a", "size-b", "nail-long", "nail-short", "1c"]
    assert similar_spellings([*labels, "1e", "か", "が", "かき", "かぎ"]) == []
