"""The sizes that a terminal can have."""

# The emulator aborts its process below 2 x 2, and takes memory by the cell.
MIN_SIDE, MAX_COLS, MAX_ROWS = 2, 500, 200
SCROLLBACK_LINES = 2000


def clamp_size(cols: int, rows: int) -> tuple[int, int]:
    return min(max(cols, MIN_SIDE), MAX_COLS), min(max(rows, MIN_SIDE), MAX_ROWS)
