"""The agent that runs inside every box, as PID 1 where the runtime allows.

It uses the standard library alone and imports nothing else of Deskbox, because the kit carries it into any image.
Every import is paid for at each box's start and in each idle box's memory, so modules that the guest always loads
avoid `asyncio`, `re`, `enum` and `typing`. Work that needs them runs in a forked job.
"""
