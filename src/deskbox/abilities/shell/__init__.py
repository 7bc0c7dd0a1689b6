"""Shell commands in a box: running them, following their processes and cutting their output to size."""
