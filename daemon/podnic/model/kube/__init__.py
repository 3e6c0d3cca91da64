"""The parts of Kubernetes' own objects that podnic reads."""
