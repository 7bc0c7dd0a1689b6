"""What can be done in a box. Each ability is written once, and every front door calls it."""
