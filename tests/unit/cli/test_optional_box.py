import pytest

from deskbox.cli.parser import build_parser


def parse(line):
    return build_parser(line.split()[0]).parse_args(line.split())


@pytest.mark.parametrize(
    ("line", "box"),
    [
        ("rollback web --no-keep before", "web"),
        ("rollback before -b web", "web"),
        ("rollback --no-keep before", None),
        ("containers on --json web", "web"),
    ],
)
def test_a_flag_may_stand_between_the_box_and_the_other_arguments(line, box):
    args = parse(line)
    assert (args.box, getattr(args, "snapshot", "before")) == (box, "before")


@pytest.mark.parametrize("line", ["rollback web before -b other", "inspect web -b other", "inspect -b other web"])
def test_two_boxes_are_refused(line):
    with pytest.raises(SystemExit):
        parse(line)
