"""Running `deskbox attach`: a box's terminal, shown in the user's own."""
