"""Deciding which claim and which pools serve a pod. It writes nothing."""
