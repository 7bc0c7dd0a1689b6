import pytest

from deskbox.abilities.desktop.coordinates import Space
from deskbox.abilities.desktop.x11 import Rectangle
from deskbox.base.errors import DeskboxError

HALF = Space.of_size((2560, 1440), scaled=True)


@pytest.mark.parametrize(
    ("screen", "scaled", "size"),
    [
        ((2560, 1440), False, (2560, 1440)),
        ((2560, 1440), True, (1280, 720)),
        ((800, 600), True, (800, 600)),
        ((1200, 1200), True, (1049, 1049)),
    ],
)
def test_scaling_bounds_the_side_and_the_area_and_never_enlarges(screen, scaled, size):
    assert Space.of_size(screen, scaled).size == size


@pytest.mark.parametrize("screen", [(1366, 768), (1920, 1080), (1080, 2400)])
def test_a_point_survives_the_round_trip_through_the_screen(screen):
    space = Space.of_size(screen, scaled=True)
    width, height = space.size
    points = [(x, 0) for x in range(width)] + [(0, y) for y in range(height)]
    assert [space.from_screen(*space.to_screen(*point)) for point in points] == points


def test_a_region_is_scaled_to_the_screen():
    assert HALF.area_to_screen(Rectangle(10, 20, 1270, 700)) == Rectangle(20, 40, 2540, 1400)


@pytest.mark.parametrize("point", [(-1, 0), (1280, 0), (0, 720)])
def test_a_point_outside_is_refused_with_the_size_that_the_caller_sees(point):
    with pytest.raises(DeskboxError, match="1280x720"):
        HALF.to_screen(*point)


@pytest.mark.parametrize("region", [(0, 0, 0, 10), (1, 0, 1280, 10), (0, -1, 10, 10)])
def test_an_empty_or_overhanging_region_is_refused(region):
    with pytest.raises(DeskboxError, match="empty or partly outside"):
        HALF.area_to_screen(Rectangle(*region))
