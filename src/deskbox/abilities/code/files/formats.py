"""Runs in the kernel: data frames, plots and containers are also given as data. It imports neither library."""

from __future__ import annotations

import datetime
import json
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import charts
else:
    import charts

_MAX_CELLS = 100_000
_MAX_JSON_LENGTH = 1 << 20


def register(shell: Any) -> None:
    original = shell.display_formatter.format

    def with_data(value: Any, *args: Any, **options: Any) -> Any:
        bundle, metadata = original(value, *args, **options)
        for media_type, convert in _FORMATS.items():
            try:
                if bundle and media_type not in bundle and (data := convert(value)) is not None:
                    bundle[media_type] = data
            except Exception:  # the usual forms are still of use
                continue
        return bundle, metadata

    shell.display_formatter.format = with_data


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _plain(value: Any) -> Any:
    if _is(value, "numpy", "datetime64"):
        return str(value)
    if _is(value, "numpy", "generic") or _is(value, "numpy", "ndarray"):
        value = value.tolist()
    if value is None or type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return value if isinstance(value, (int, str)) else str(value)


def _table(frame: Any) -> Any:
    if not _is(frame, "pandas", "DataFrame"):
        return None
    head = frame.iloc[: _MAX_CELLS // max(1, len(frame.columns))]
    return {
        "columns": [str(name) for name in frame.columns],
        "index": _plain(list(head.index)),
        "rows": _plain(list(head.itertuples(index=False, name=None))),
        "total_rows": len(frame),
    }


def _chart(figure: Any) -> Any:
    return _plain(charts.describe(figure)) if _is(figure, "matplotlib.figure", "Figure") else None


def _json(value: Any) -> Any:
    if not isinstance(value, (dict, list)) or len(value) > _MAX_CELLS:
        return None
    text = json.dumps(value, allow_nan=False)
    return json.loads(text) if len(text) <= _MAX_JSON_LENGTH else None


_FORMATS: dict[str, Callable[[Any], Any]] = {
    "application/vnd.deskbox.table+json": _table,
    "application/vnd.deskbox.chart+json": _chart,
    "application/json": _json,
}
