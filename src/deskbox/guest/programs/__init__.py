"""The programs that the kit can run in a box, each with a `main()`."""
