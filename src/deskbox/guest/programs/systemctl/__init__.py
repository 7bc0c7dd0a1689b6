"""`systemctl`, `service` and `journalctl` for a box, which has no systemd."""
