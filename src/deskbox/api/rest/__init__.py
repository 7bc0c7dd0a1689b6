"""The REST API's routes, one module or package for each feature. Their shared plumbing is in `api.routing`."""
