"""Cutting text into the words that are indexed. SQLite's own tokenizers cannot cut Chinese, and drop emoji."""

import re
import unicodedata

_ACCENTS = re.compile(r"[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f\u20e3]")
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_WITH_STROKES = str.maketrans("øłđħ\u0131", "oldhi")
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces between words, or none before their endings.
_UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if kind == "Cf" or code in _SKIN_TONES:
            folded = ""
        elif kind[0] not in "LMN" and kind != "So":
            folded = " "
        elif kind == "So" or _UNSPACED.match(character):
            folded = f" {character} "
        else:
            folded = _ACCENTS.sub("", unicodedata.normalize("NFD", character.casefold())).translate(_WITH_STROKES)
        self[code] = folded
        return folded


_FOLDING = _Folding()


def words(text: str) -> str:
    """Returns the words to index, without case, accents or punctuation.

    A change here needs a migration that indexes everything again.
    """
    return " ".join(unicodedata.normalize("NFKC", text).translate(_FOLDING).split())


def phrases(query: str) -> list[str]:
    """Returns a query's words, quoted for FTS5. No quote survives `words`, so nothing in a query is syntax."""
    return [f'"{phrase}"' for part in query.split() if (phrase := words(part))]
