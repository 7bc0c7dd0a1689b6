"""Google Messages, through its web app or an OpenMessage server."""
