"""What every HTTP request passes through: listeners, limits, authentication, logging and auditing."""
