"""Where objects live: one small protocol, with a SQLite and a Kubernetes backend."""
