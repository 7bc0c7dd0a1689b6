"""The machine as a box sees it: its own name, ids, CPUs and memory."""
