"""The code interpreter: contexts that keep their variables, each with a kernel in the box."""
