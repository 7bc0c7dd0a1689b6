"""Google Messages through an OpenMessage server that the user runs."""
