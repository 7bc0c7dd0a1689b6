"""The E2B API over HTTP: its control plane, and the two services that its SDK expects in each sandbox."""
