from hypothesis import example, given
from hypothesis import strategies as st

from armloop.common.files import as_yaml, parse_yaml, read_yaml, write_yaml

LIKE_NUMBERS = st.text("0123456789e.+-_:xob", min_size=1, max_size=8)
PRINTED = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]))
SCALARS = LIKE_NUMBERS | PRINTED | st.floats(allow_nan=False) | st.integers() | st.booleans() | st.none()


@given(st.dictionaries(LIKE_NUMBERS, SCALARS | st.lists(SCALARS, max_size=4), max_size=6))
@example({"digest": "4126e541", "1e3": ["-.5", "010", "1:30", "no", "~", "2027-01-04", 1e-7, 1e22]})
def test_what_is_written_is_read_back_with_its_type(document):
    assert repr(parse_yaml(as_yaml(document), "")) == repr(document)


def test_a_digest_that_looks_like_a_number_is_saved_as_text():
    write_yaml("series.yaml", {"launch": "4126e541"})
    assert read_yaml("series.yaml") == {"launch": "4126e541"}
