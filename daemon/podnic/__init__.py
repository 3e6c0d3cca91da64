"""A CNI plugin that gives a pod a real NIC, and moves its address and MAC with it."""

from podnic._released import finder as _finder

_finder.install()
