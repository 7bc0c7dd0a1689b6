"""Searching WhatsApp's history, against a LIKE scan of the same table that also stops at the newest 20."""

import asyncio
import contextlib
import itertools
import random
import string

from deskbox.accounts.whatsapp import database
from deskbox.accounts.whatsapp.history import History
from deskbox.accounts.whatsapp.recorder import Entry, Recorder

from .measuring import at_most, faster, medians

MESSAGES, VOCABULARY, CHATS, LIMIT = 200_000, 50_000, 300, 20
# Ranks in the vocabulary. The mix takes as many words from each band, and pairs from all of them.
BANDS = {"common": (0, 100), "middling": (100, 5000), "rare": (5000, VOCABULARY)}
EACH = 20


def search(server):
    rng, path = random.Random(1), server.folder / database.FILE
    vocabulary = _vocabulary(rng)
    _fill(path, vocabulary, rng)
    bands = {name: rng.sample(vocabulary[first:end], EACH) for name, (first, end) in BANDS.items()}
    single = [word for words in bands.values() for word in words]
    mix = [*single, *(" ".join(rng.sample(single, 2)) for _ in range(EACH))]
    history = History(path)
    with asyncio.Runner() as runner, contextlib.closing(database.connect(path)) as file:

        def scan(query):
            parts = [f"%{word}%" for word in query.split()]
            where = " AND ".join("text LIKE ?" for _ in parts)
            return file.execute(
                f"SELECT * FROM messages WHERE {where} ORDER BY place DESC LIMIT {LIMIT}", parts
            ).fetchall()

        async def search_all(queries):
            return [await history.search(query, LIMIT) for query in queries]

        def compare(queries):
            def ours():
                runner.run(search_all(queries))

            def theirs():
                for query in queries:
                    scan(query)

            return [seconds / len(queries) for seconds in medians(3, ours, theirs)]

        for query, found in zip(mix, runner.run(search_all(mix)), strict=True):
            assert [each.place for each in found] == [row["place"] for row in scan(query)], query
        yield faster(f"search of {MESSAGES:,} messages, mixed words, against LIKE", *compare(mix), 10)
        for name, words in bands.items():
            yield at_most(f"the same, {name} words alone", *compare(words))
        runner.run(history.close())


def _vocabulary(rng):
    """Returns words of one length, so that none is part of another and both searches find the same messages."""
    return list(dict.fromkeys("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(VOCABULARY + 99)))[
        :VOCABULARY
    ]


def _fill(path, vocabulary, rng):
    """Words are as frequent as Zipf's law has them, and a message has ten on average."""
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def entry(number):
        chat = f"{447700900000 + rng.randrange(CHATS)}@s.whatsapp.net"
        text = " ".join(rng.choices(vocabulary, cum_weights=weights, k=rng.randint(1, 19)))
        return Entry(chat, chat, f"{number:020X}", 1_700_000_000 + number * 300, text)

    with contextlib.closing(Recorder(path)) as recorder:
        for first in range(0, MESSAGES, 1000):  # in pieces, as a history sync comes
            with recorder.writing():
                recorder.add(map(entry, range(first, first + 1000)))
