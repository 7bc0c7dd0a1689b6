"""What the guest and the server both import: the protocol, the request types and file formats."""
