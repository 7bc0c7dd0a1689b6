"""Marking where one `deskbox run` begins and ends, and summing up what it did."""
