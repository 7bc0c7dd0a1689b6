"""The sizes that a terminal can have."""

# The emulator aborts its process below 2 x 2, and takes memory by the cell.
SMALLEST, MOST_COLS, MOST_ROWS = 2, 500, 200
SCROLLBACK_LINES = 2000


def fitted(cols: int, rows: int) -> tuple[int, int]:
    return min(max(cols, SMALLEST), MOST_COLS), min(max(rows, SMALLEST), MOST_ROWS)
