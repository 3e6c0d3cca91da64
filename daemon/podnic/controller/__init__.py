"""Everything cluster-wide: pool status, retention, fencing and cloud NICs."""
