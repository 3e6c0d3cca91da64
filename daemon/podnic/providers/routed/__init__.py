"""Pods that keep their addresses across routers. See docs/routed.md."""
