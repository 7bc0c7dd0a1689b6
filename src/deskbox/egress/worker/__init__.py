"""The egress worker process, which checks, logs and relays the DNS queries and connections of every box."""
