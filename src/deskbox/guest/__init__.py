"""The guest: the program that runs inside every box, as PID 1 where the runtime allows.

It uses the standard library alone and imports nothing else of Deskbox, because the kit carries it into any image.
Every import costs start-up time in each box and memory in each idle one, so the modules that are always loaded avoid
`asyncio`, `re`, `enum` and `typing`. Work that needs them runs in a forked job.
"""
