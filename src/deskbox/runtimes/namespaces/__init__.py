"""The `namespaces` runtime: bubblewrap, an overlay and cgroups, with no daemon and no download."""
