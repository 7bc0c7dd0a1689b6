"""All the boxes of one server: admission, capacity, the warm pool, leases, forks, network rules and secrets."""
