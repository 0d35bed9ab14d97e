"""HTTP: routes, bodies, streaming and errors."""
