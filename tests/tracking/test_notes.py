"""Our part of a description stays current, and the user's part stays."""

import pytest

from grokops.tracking.notes import merged, signature

OLD = "About.\n\n- version 1\n- version 2\n\n```python\nset_tracking_uri('here')\n```"
NEW = "About.\n\n- version 3\n\n```python\nset_tracking_uri('there')\n```"


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (OLD, NEW),
        (OLD.replace("here", "moved"), NEW),
        (f"Mine.\n{OLD}", f"Mine.\n\n{NEW}"),
        (f"{OLD}\n\n```python\nmine()\n\n\n```", f"{NEW}\n\n```python\nmine()\n\n\n```"),
        (OLD.replace("- version 2", "- mine\n- version 2"), f"{NEW}\n\n- mine"),
        (OLD.replace("version 2", "version 2 is good"), f"{NEW}\n\n- version 2 is good"),
        ("Only mine.", f"Only mine.\n\n{NEW}"),
    ],
)
def test_a_note_survives_wherever_it_stands(edited, expected):
    text, written = merged(NEW, edited, merged(OLD, None, "")[1])
    assert text == expected
    assert merged(NEW, text, written)[0] == expected
    assert merged(NEW, edited, written)[0] == expected  # as after a kill between tag and text


def test_a_text_that_was_signed_as_a_whole_is_found_beside_a_note():
    assert merged(NEW, f"Above.\n{OLD}\nBelow.", signature(OLD))[0] == f"Above.\n\n{NEW}\n\nBelow."


def test_our_part_gives_way_to_a_long_note():
    assert merged(NEW, note := "x" * 4985, "")[0] == f"{note}\n\nAbout."
    assert merged(NEW, note := "x" * 6000, "")[0] == note
