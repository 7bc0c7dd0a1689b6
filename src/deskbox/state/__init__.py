"""What the server stores: the database, and the records and specs in it."""
