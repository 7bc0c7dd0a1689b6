"""An SSH server for every box. It runs outside the box, on top of the box's commands, files and tunnels."""
