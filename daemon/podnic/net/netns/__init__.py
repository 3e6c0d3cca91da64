"""Network namespaces: the node's, and its sandboxes."""
