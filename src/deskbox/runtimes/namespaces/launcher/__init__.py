"""The launcher: a small single-threaded process that forks once for each job.

Making namespaces and mounts needs a process of one thread, and forking a warm one costs a tenth of starting Python.
"""
