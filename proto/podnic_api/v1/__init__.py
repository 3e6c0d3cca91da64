"""Version 1 of the API. `hack/stubs` generates the modules from node.proto."""
