import io

import pytest

from deskbox.guest.shared import tree_format
from deskbox.guest.shared.tree_format import END, MAP, PAGE, TEXT, Entry, record, records


def test_a_piece_leaves_out_pages_of_zeros():
    piece = tree_format.pack_piece(bytes(PAGE) + b"a" * 2 * PAGE + bytes(2 * PAGE) + b"end")
    assert len(piece) == MAP + 2 * PAGE + 3
    assert list(tree_format.unpack_piece(piece)) == [(PAGE, b"a" * 2 * PAGE), (5 * PAGE, b"end")]
    assert tree_format.pack_piece(bytes(PAGE + 1)) == b""


def test_an_entry_is_stored_as_a_list_in_a_fixed_order():
    entry = Entry("/a", 0o644, 1, 2, 3, 4, {"user.x": "00"}, "link", "/first", 5, True, "m", [[0, "digest", 6]])
    (payload,) = records(io.BytesIO(entry.as_record() + record(END)))
    assert payload == b'["/a",420,1,2,3,4,{"user.x":"00"},"link","/first",5,true,"m",[[0,"digest",6]]]'
    assert Entry.parse(payload) == entry


def test_a_stream_that_is_cut_anywhere_is_refused():
    stream = record(TEXT, b"one") + record(END)
    assert list(records(io.BytesIO(stream + record(TEXT, b"after")))) == [b"one"]
    for length in range(len(stream)):
        with pytest.raises(ValueError, match="ended early"):
            list(records(io.BytesIO(stream[:length])))


def test_a_directory_sorts_directly_before_its_content():
    assert sorted(["/a.txt", "/a/b", "/a"], key=tree_format.listing_order) == ["/a", "/a/b", "/a.txt"]


def test_a_shared_prefix_does_not_put_one_directory_inside_another():
    assert tree_format.top_folders(["/home/me", "/homes", "/home"]) == ["/home", "/homes"]
    assert tree_format.is_under("/homes", [""])


@pytest.mark.parametrize(("data", "expected"), [("é".encode(), "é"), (b"", ""), (b"a\0", None), (b"\xe9", None)])
def test_only_utf8_without_nul_is_text(data, expected):
    assert tree_format.as_text(data) == expected
